/* The part of the fake driver that FAKE_TRACE turns on. */
#pragma once

#include <cuda.h>
#include <stdlib.h>

#define TRACES (getenv("FAKE_TRACE") != NULL)

int enter(const char* function);
CUfunction trace_function(const char* program, const char* name);
CUgraphNode trace_kernel(CUgraph graph, const CUDA_KERNEL_NODE_PARAMS* launch);
void trace_patch(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch);
