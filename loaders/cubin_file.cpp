#include "loaders/cubin_file.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "runtime/files/files.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

std::string_view part_of(std::string_view whole, uint64_t offset, uint64_t size) {
  require(offset <= whole.size() && size <= whole.size() - offset, kInvalid,
          "it is cut short or damaged");
  return whole.substr(offset, size);
}

template <class Header>
Header header_at(std::string_view table, uint64_t index) {
  Header header{};
  std::memcpy(&header, part_of(table, index * sizeof header, sizeof header).data(), sizeof header);
  return header;
}

/// Each kernel's code is in a section named after it.
std::vector<std::string> kernels_in(std::string_view image) {
  constexpr std::string_view kCodePrefix = ".text.";
  require(image.starts_with(ELFMAG), kInvalid, "it is not a cubin; PTX and fatbins are not read");
  const auto file = header_at<Elf64_Ehdr>(image, 0);
  require(file.e_ident[EI_CLASS] == ELFCLASS64 && file.e_machine == EM_CUDA, kInvalid,
          "it is an ELF file, but not for an NVIDIA GPU");
  part_of(image, file.e_phoff, file.e_phnum * sizeof(Elf64_Phdr));
  const std::string_view sections = part_of(image, file.e_shoff, file.e_shnum * sizeof(Elf64_Shdr));
  const auto names_section = header_at<Elf64_Shdr>(sections, file.e_shstrndx);
  const std::string_view names = part_of(image, names_section.sh_offset, names_section.sh_size);
  std::vector<std::string> kernels;
  for (size_t index = 0; index < file.e_shnum; ++index) {
    const auto section = header_at<Elf64_Shdr>(sections, index);
    if (section.sh_type != SHT_PROGBITS) continue;
    part_of(image, section.sh_offset, section.sh_size);
    std::string_view name = part_of(names, section.sh_name, names.size() - section.sh_name);
    name = name.substr(0, name.find('\0'));
    if (name.starts_with(kCodePrefix)) kernels.emplace_back(name.substr(kCodePrefix.size()));
  }
  return kernels;
}

}  // namespace

std::string read_cubin(const std::string& path, const std::string& entry) {
  std::string image = parse_file(path, [](std::string_view bytes) { return std::string(bytes); });
  with_context(path, [&] {
    const std::vector<std::string> kernels = kernels_in(image);
    require(std::ranges::count(kernels, entry) > 0, kInvalid, "it has no kernel '{}', only {}",
            entry, kernels);
  });
  return image;
}

}  // namespace reprise
