/* Graphs that print their launches. The fake NVRTC's cubin is the kernel's source, which tells how
 * many arguments it has. Nothing is ever freed. */
#define _GNU_SOURCE
#include "fake_trace.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int nvrtcGetNumSupportedArchs(int* count) {
  *count = TRACES;
  return enter(__func__);
}

int nvrtcGetSupportedArchs(int* architectures) {
  if (TRACES) *architectures = atoi(getenv("FAKE_SM"));
  return enter(__func__);
}

int nvrtcCreateProgram(char** program, const char* source) {
  if (TRACES) *program = strdup(source);
  return enter(__func__);
}

int nvrtcGetProgramLogSize(const char* program, size_t* size) {
  *size = 1;
  return enter(__func__);
}

int nvrtcGetCUBINSize(const char* program, size_t* size) {
  *size = TRACES ? strlen(program) : 0;
  return enter(__func__);
}

int nvrtcGetCUBIN(const char* program, char* cubin) {
  if (TRACES) memcpy(cubin, program, strlen(program));
  return enter(__func__);
}

typedef struct {
  uint32_t hash;
  int words, maps;
} Kernel;

typedef struct Node {
  char* text;
  struct Node* next;
} Node;

typedef struct {
  Node *first, *last;
} Graph;

static int count(const char* text, const char* part) {
  int found = 0;
  for (; (text = strstr(text, part)) != NULL; ++text) ++found;
  return found;
}

CUfunction trace_function(const char* program, const char* name) {
  const char* start = strstr(program, name);
  const char* source = strndup(start, strstr(start, "#undef RP_ENTRY") - start);
  Kernel* kernel = calloc(1, sizeof(Kernel));
  for (const char* at = source; *at != 0; ++at) kernel->hash = kernel->hash * 31 + *at;
  kernel->words = count(source, "alignas(8)");
  kernel->maps = count(source, "TensorMap map");
  return (CUfunction)kernel;
}

void trace_patch(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  const Kernel* kernel = (const Kernel*)launch->func;
  size_t size = 0;
  FILE* text = open_memstream(&((Node*)node)->text, &size);
  fprintf(text, "[%u, %u, %u, %u, %u, %u", kernel->hash, launch->gridDimX, launch->gridDimY,
          launch->gridDimZ, launch->blockDimX, launch->sharedMemBytes);
  for (int parameter = 0; parameter <= kernel->maps; ++parameter) {
    const uint64_t* words = launch->kernelParams[parameter];
    for (int word = 0; word < (parameter == 0 ? kernel->words : 16); ++word)
      fprintf(text, ", %lu", words[word]);
  }
  fputs("]", text);
  fclose(text);
}

static Node* add_node(CUgraph handle) {
  Graph* graph = (Graph*)handle;
  Node* node = calloc(1, sizeof(Node));
  *(graph->last != NULL ? &graph->last->next : &graph->first) = node;
  return graph->last = node;
}

CUgraphNode trace_kernel(CUgraph graph, const CUDA_KERNEL_NODE_PARAMS* launch) {
  CUgraphNode node = (CUgraphNode)add_node(graph);
  trace_patch(node, launch);
  return node;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  if (TRACES) *graph = calloc(1, sizeof(Graph));
  return enter(__func__);
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  *executable = (CUgraphExec)graph;
  return enter(__func__);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  for (const Node* node = TRACES ? ((Graph*)graph)->first : NULL; node != NULL; node = node->next)
    dprintf(STDOUT_FILENO, "%s\n", node->text);
  return enter(__func__);
}

static void encode(CUtensorMap* map, unsigned rank, void* address, const cuuint64_t* sizes,
                   const cuuint64_t* strides) {
  memset(map, 0, sizeof *map);
  map->opaque[0] = (uintptr_t)address;
  memcpy(&map->opaque[2], sizes, rank * sizeof *sizes);
  memcpy(&map->opaque[8], strides, (rank - 1) * sizeof *strides);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  encode(map, rank, address, sizes, strides);
  return enter(__func__);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                 void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                 const int* lower, const int* upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  encode(map, rank, address, sizes, strides);
  return enter(__func__);
}

static _Thread_local CUgraph capturing;

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* after,
                                     const CUgraphEdgeData* edges, size_t count,
                                     CUstreamCaptureMode mode) {
  capturing = graph;
  return enter(__func__);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = capturing;
  capturing = NULL;
  return enter(__func__);
}

typedef struct {
  int64_t rows, columns, pitch, batch, batch_stride;
} Matrix;

int cublasLtMatrixLayoutCreate(Matrix** matrix, int type, int64_t rows, int64_t columns,
                               int64_t pitch) {
  if (TRACES) *(*matrix = malloc(sizeof(Matrix))) = (Matrix){rows, columns, pitch};
  return enter(__func__);
}

int cublasLtMatrixLayoutSetAttribute(Matrix* matrix, int which, const void* value, size_t bytes) {
  if (TRACES) memcpy(bytes == 4 ? &matrix->batch : &matrix->batch_stride, value, bytes);
  return enter(__func__);
}

int cublasLtMatmul(void* handle, void* operation, void* alpha, void* a, const Matrix* a_matrix,
                   void* b, const Matrix* b_matrix, void* beta, void* c, const Matrix* c_matrix,
                   void* d) {
  if (!TRACES) return enter(__func__);
  Node direct = {NULL};
  Node* node = capturing != NULL ? add_node(capturing) : &direct;
  size_t size = 0;
  FILE* text = open_memstream(&node->text, &size);
  fprintf(text, "[0, %lu, %lu, %lu, %lu", (uintptr_t)a, (uintptr_t)b, (uintptr_t)c, (uintptr_t)d);
  const Matrix* matrices[] = {a_matrix, b_matrix, c_matrix};
  for (int index = 0; index < 3; ++index) {
    const Matrix* x = matrices[index];
    fprintf(text, ", %ld, %ld, %ld, %ld, %ld", x->rows, x->columns, x->pitch, x->batch,
            x->batch_stride);
  }
  fputs("]", text);
  fclose(text);
  if (node == &direct) dprintf(STDOUT_FILENO, "%s\n", node->text);
  return enter(__func__);
}
