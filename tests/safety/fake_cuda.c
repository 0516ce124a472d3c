/* Stands in for the CUDA driver, or for NVRTC, cuDNN or cuBLASLt. Its device's memory is the
 * host's, and it runs no kernel. The functions that are not here are generated, and only call
 * `enter`.
 *
 * FAKE_FAILURE  NAME=CODE makes the function whose name starts with NAME fail
 * FAKE_SM       the card's architecture
 * FAKE_VERSION  the driver's version of CUDA
 * FAKE_CALL_US  how long each call takes
 * FAKE_TRACE    each launch goes to stdout with its arguments, as JSON. NVRTC must be faked too.
 * FAKE_RECORD   a folder for the cubins that are loaded. Their launches go to stdout, as JSON. */
#define _GNU_SOURCE
#include <cuda.h>
#include <elf.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake_trace.h"

static const size_t kDeviceBytes = 80ULL << 30;
static atomic_int has_shut_down;
atomic_long fake_reserved_bytes, fake_mapped_bytes, fake_pieces, fake_unmappings;
atomic_long fake_patched_blocks, fake_pinned_bytes;

static int setting(const char* name, int usual) {
  return getenv(name) != NULL ? atoi(getenv(name)) : usual;
}

int enter(const char* function) {
  if (getenv("FAKE_CALL_US") != NULL) usleep(setting("FAKE_CALL_US", 0));
  if (has_shut_down) {
    fprintf(stderr, "%s ran after the driver had shut down\n", function);
    abort();
  }
  const char* failure = getenv("FAKE_FAILURE");
  const size_t length = failure != NULL ? strcspn(failure, "=") : 0;
  return length > 0 && strncmp(function, failure, length) == 0 ? atoi(failure + length + 1) : 0;
}

#define ENTER                          \
  const int failure = enter(__func__); \
  if (failure != 0) return failure

static void shut_down(void) { has_shut_down = 1; }
__attribute__((constructor)) static void start(void) { atexit(shut_down); }

const char* nvrtcGetErrorString(int code) { return "a fake error"; }
const char* cudnnGetErrorString(int code) { return "a fake error"; }
const char* cublasLtGetStatusString(int code) { return "a fake error"; }
CUresult cuGetErrorString(CUresult code, const char** text) {
  *text = "a fake error";
  return 0;
}

CUresult cuDriverGetVersion(int* version) {
  *version = setting("FAKE_VERSION", 13000);
  return enter(__func__);
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return enter(__func__);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "Fake GPU");
  return enter(__func__);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const int architecture = setting("FAKE_SM", 80);
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? architecture / 10
           : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? architecture % 10
                                                                   : 100;
  return enter(__func__);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = kDeviceBytes;
  return enter(__func__);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kDeviceBytes;
  return enter(__func__);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER;
  return posix_memalign((void**)address, 256, bytes) == 0 ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  free((void*)address);
  return enter(__func__);
}

/* The latest allocations from pools. All other memory is reported as pageable. */
enum { kRemembered = 256 };
static struct {
  _Atomic CUdeviceptr start, end;
} pooled[kRemembered];
static atomic_uint pooled_count;

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  const CUresult result = cuMemAlloc(address, bytes);
  if (result != 0) return result;
  const unsigned place = pooled_count++ % kRemembered;
  pooled[place].start = *address;
  pooled[place].end = *address + bytes;
  return 0;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  for (int place = 0; place < kRemembered; ++place) {
    if (pooled[place].start == address) pooled[place].end = 0;
  }
  return cuMemFree(address);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers,
                                CUdeviceptr address) {
  int is_pooled = 0;
  for (int place = 0; place < kRemembered; ++place)
    is_pooled |= pooled[place].start <= address && address < pooled[place].end;
  for (unsigned index = 0; index < count; ++index) {
    if (asked[index] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
      *(CUdeviceptr*)answers[index] = address;
    if (asked[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *(unsigned*)answers[index] = is_pooled ? CU_MEMORYTYPE_DEVICE : 0;
  }
  return enter(__func__);
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  fake_pinned_bytes += bytes;
  return cuMemAlloc((CUdeviceptr*)address, bytes);
}

CUresult cuMemFreeHost(void* address) { return cuMemFree((CUdeviceptr)address); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  memcpy((void*)to, (const void*)from, bytes);
  return enter(__func__);
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags flags) {
  *bytes = 2 << 20;
  return enter(__func__);
}

/* As with the real driver, these are addresses of the process, and so can run out. */
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  ENTER;
  void* range = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = (CUdeviceptr)range;
  if (TRACES) dprintf(STDOUT_FILENO, "{\"arena\": [%llu, %zu]}\n", *address, bytes);
  fake_reserved_bytes += bytes;
  return 0;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  munmap((void*)address, bytes);
  fake_reserved_bytes -= bytes;
  return enter(__func__);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* piece, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  ENTER;
  *piece = bytes;
  ++fake_pieces;
  return 0;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle piece) {
  --fake_pieces;
  return enter(__func__);
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle piece, unsigned long long flags) {
  ENTER;
  if (bytes != piece || mprotect((void*)address, bytes, PROT_READ) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  fake_mapped_bytes += bytes;
  return 0;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  fake_mapped_bytes -= bytes;
  ++fake_unmappings;
  return enter(__func__);
}

int cublasLtMatmulAlgoGetHeuristic(void* handle, void* operation, void* a, void* b, void* c,
                                   void* d, void* preference, int most, void* results, int* count) {
  *count = 1;
  return enter(__func__);
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                        const CUgraphEdgeData* edges, size_t count, CUgraphNodeParams* work) {
  static _Thread_local CUgraph bodies[64];
  for (int body = 0; body < 64; ++body) bodies[body] = graph;
  if (work->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) work->conditional.phGraph_out = bodies;
  return enter(__func__);
}

#define RECORD(...) (getenv("FAKE_RECORD") != NULL ? dprintf(STDOUT_FILENO, __VA_ARGS__) : 0)

/* A module and its function are both the number of their cubin. */
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  static atomic_long count;
  const long number = ++count;
  *module = TRACES ? (CUmodule)strdup(image) : (CUmodule)number;
  if (getenv("FAKE_RECORD") != NULL) {
    const Elf64_Ehdr* elf = image;
    const size_t sections_end = elf->e_shoff + elf->e_shnum * elf->e_shentsize;
    const size_t segments_end = elf->e_phoff + elf->e_phnum * elf->e_phentsize;
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld.cubin", getenv("FAKE_RECORD"), number);
    FILE* file = fopen(path, "wb");
    fwrite(image, 1, sections_end > segments_end ? sections_end : segments_end, file);
    fclose(file);
  }
  return enter(__func__);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = TRACES ? trace_function((const char*)module, name) : (CUfunction)module;
  RECORD("{\"module\": %ld, \"entry\": \"%s\"}\n", (long)module, name);
  return enter(__func__);
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  RECORD("{\"cubin\": %ld, \"grid\": [%u, %u, %u], \"threads\": %u, \"dynamic_shared\": %u}\n",
         (long)launch->func, launch->gridDimX, launch->gridDimY, launch->gridDimZ,
         launch->blockDimX * launch->blockDimY * launch->blockDimZ, launch->sharedMemBytes);
  if (TRACES) *node = trace_kernel(graph, launch);
  return enter(__func__);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  fake_patched_blocks = launch->gridDimX;
  if (TRACES) trace_patch(node, launch);
  return enter(__func__);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID which,
                                       const CUkernelNodeAttrValue* value) {
  if (which == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) RECORD("{\"cluster\": true}\n");
  return enter(__func__);
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* edges, size_t count) {
  if (edges != NULL && edges->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
    RECORD("{\"pdl\": true}\n");
  return enter(__func__);
}
