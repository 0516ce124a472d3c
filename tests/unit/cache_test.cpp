#include <gtest/gtest.h>

#include <filesystem>

#include "graphs/tuning_store.h"
#include "runtime/files/files.h"
#include "runtime/files/sealed_file.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

class CacheFolder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder); }

  std::string folder = testing::TempDir() + "reprise-XXXXXX";
};

// Users have such files, so these two never change. The hashes are XXH3-128's.
TEST_F(CacheFolder, OpensACubinOfVersion1) {
  const std::string key = "0123456789abcdef0123456789abcdef";
  write_file_atomically(folder + "/kernels/map-" + key + ".cubin",
                        "reprise-cubin 1 " + key + " 6be559594e456ff526789b8be5741c13\nan image");
  EXPECT_EQ(CubinFolder(folder).read("map", key), "an image");
}

TEST_F(CacheFolder, OpensATuningResultOfVersion1) {
  write_file_atomically(
      folder + "/tuning/cf0ba9a04f73f586056d29b6cfa67965/654e47dbec4bd62bbe28c81ca358f580",
      "reprise-tuning 1 ccfabaf31b499f8e87cd1eef90b0b4b4\ngemm 2x3\nreprise/plain\n");
  EXPECT_EQ(TuningStore(folder, [] { return "a card"; }).winner("gemm 2x3"), "reprise/plain");
}

TEST_F(CacheFolder, DeletesTheCubinsThatWentUnusedForLongest) {
  const CubinFolder cubins(folder, 3500);
  const auto write = [&](const std::string& name) {
    cubins.write(name, content_hash(name), std::string(1000, 'x'));
    for (const fs::directory_entry& file : fs::directory_iterator(folder + "/kernels"))
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::days(1));
  };
  const auto has = [&](const std::string& name) {
    return cubins.read(name, content_hash(name)).has_value();
  };
  write_file_atomically(folder + "/kernels/not-ours.cubin", std::string(9000, 'x'));
  write_file_atomically(folder + "/kernels/.draft-of-a-killed-process", "x");
  for (const char* name : {"a", "b", "c"}) write(name);
  EXPECT_TRUE(has("a"));
  write("d");
  EXPECT_EQ((std::vector{has("a"), has("b"), has("c"), has("d")}),
            (std::vector{true, false, true, true}));
  EXPECT_TRUE(fs::exists(folder + "/kernels/not-ours.cubin"));
  EXPECT_FALSE(fs::exists(folder + "/kernels/.draft-of-a-killed-process"));
}

TEST_F(CacheFolder, StaysNearItsLimitThoughEachWriterIsNew) {
  constexpr uintmax_t kLimit = 200000;
  for (int number = 0; number < 1000; ++number)
    CubinFolder(folder, kLimit).write("k", content_hash(text("{}", number)), std::string(999, 'x'));
  uintmax_t bytes = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder + "/kernels"))
    bytes += file.file_size();
  EXPECT_NEAR(bytes, kLimit, kLimit / 4.0);
}

TEST(KernelCache, KeepsWhatIsHeldOrWantedAndTheLatestOthers) {
  const SourceFile file{"k.cu", "extern \"C\" __global__ void k() {}"};
  KernelCache cache("", {&file, 1}, 1);
  const auto source = [](char name) { return KernelSource{"k.cu", "k", text("// {}", name)}; };
  const auto compilations_for = [&](std::string_view names) {
    std::vector<KernelSource> sources;
    std::vector<const KernelSource*> wanted;
    sources.reserve(names.size());
    for (const char name : names) wanted.push_back(&sources.emplace_back(source(name)));
    const uint64_t before = cache.compilations();
    cache.fill(wanted, 90);
    return cache.compilations() - before;
  };
  std::shared_ptr<Cubin> held;
  try {
    held = cache.cubin(source('h'), 90);
  } catch (const Error& error) {
    ASSERT_EQ(error.status(), Status::kNoDevice);
    GTEST_SKIP() << error.what();
  }
  EXPECT_EQ(compilations_for("abc"), 3);
  EXPECT_EQ(compilations_for("abcd"), 1);  // a plan may have more kernels than the bound
  const std::weak_ptr<Cubin> evicted = cache.cubin(source('a'), 90);
  EXPECT_EQ(compilations_for("b"), 0);
  EXPECT_EQ(compilations_for("e"), 1);
  EXPECT_TRUE(evicted.expired());
  EXPECT_EQ(compilations_for("beh"), 0);
  EXPECT_EQ(compilations_for("acd"), 3);
}

}  // namespace
}  // namespace reprise
