#pragma once

#include "api/cuda/launch.h"
#include "reprise/graph.h"
#include "toolkit/cuda/user_graph.h"

struct rp_graph {
  std::shared_ptr<reprise::cuda::UserGraph> graph;
};

namespace reprise::api {

inline CUgraphNode node_of(rp_node* node) { return reinterpret_cast<CUgraphNode>(node); }
inline rp_node* handle_of(CUgraphNode node) { return reinterpret_cast<rp_node*>(node); }

inline cuda::UserGraph& graph_of(const rp_graph* graph, const char* name = "graph") {
  return *given(graph, name).graph;
}

}  // namespace reprise::api
