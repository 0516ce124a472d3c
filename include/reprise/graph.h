/* Explicit CUDA graphs. They need a GPU.
 *
 * A graph keeps alive all that its nodes use. A graph, its bodies and its captures are used by one
 * thread at a time, and so is an executable. */
#ifndef REPRISE_GRAPH_H
#define REPRISE_GRAPH_H

#include "reprise/binding.h"
#include "reprise/program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rp_graph rp_graph;
/* Valid as long as its graph. It is also a cudaGraphNode_t. */
typedef struct rp_node rp_node;

/* The nodes that a new one follows. All zeros is none. */
typedef struct rp_after {
  rp_node* const* nodes;
  size_t count;
} rp_after;

RP_API rp_status rp_graph_create(rp_device* device, rp_graph** graph);
RP_API void rp_graph_release(rp_graph* graph);
/* The cudaGraph_t. */
RP_API void* rp_graph_native(const rp_graph* graph);

/* ---- Nodes. In each call `node` may be NULL. ---- */

RP_API rp_status rp_graph_add_empty(rp_graph* graph, rp_after after, rp_node** node);
RP_API rp_status rp_graph_add_kernel(rp_graph* graph, rp_after after, const rp_launch* launch,
                                     rp_node** node);
/* Between dense arrays of one dtype and size. Capture rp_array_copy for any others. */
RP_API rp_status rp_graph_add_memcpy(rp_graph* graph, rp_after after, rp_array* to,
                                     const rp_array* from, rp_node** node);
/* Of a dense array on the GPU. The value of an 8-byte element must have equal halves, as 0 has. */
RP_API rp_status rp_graph_add_memset(rp_graph* graph, rp_after after, rp_array* array, double value,
                                     rp_node** node);
/* As rp_stream_add_callback. */
RP_API rp_status rp_graph_add_callback(rp_graph* graph, rp_after after, rp_callback function,
                                       void* user, rp_callback release, rp_node** node);
RP_API rp_status rp_graph_add_event_record(rp_graph* graph, rp_after after, rp_event* event,
                                           rp_node** node);
RP_API rp_status rp_graph_add_event_wait(rp_graph* graph, rp_after after, rp_event* event,
                                         rp_node** node);
/* The array has memory only for the nodes between this one and its free node, which the same graph
 * must have. Such a graph has one executable at a time. */
RP_API rp_status rp_graph_add_allocation(rp_graph* graph, rp_after after, rp_dtype dtype,
                                         size_t rank, const int64_t* shape, rp_array** array,
                                         rp_node** node);
RP_API rp_status rp_graph_add_free(rp_graph* graph, rp_after after, rp_array* array,
                                   rp_node** node);
/* A copy of `child` as it is now. */
RP_API rp_status rp_graph_add_child(rp_graph* graph, rp_after after, const rp_graph* child,
                                    rp_node** node);
/* The model's own nodes, of which `node` is the last. */
RP_API rp_status rp_graph_add_model(rp_graph* graph, rp_after after, rp_binding* binding,
                                    rp_node** node);

/* ---- Conditional nodes ---- */

/* A cudaGraphConditionalHandle, which a kernel sets with cudaGraphSetConditional. */
typedef uint64_t rp_condition;

/* For exactly one node of `graph`. Each launch of the outermost graph resets it to `initial`. */
RP_API rp_status rp_graph_create_condition(rp_graph* graph, uint32_t initial,
                                           rp_condition* condition);

/* A body is an empty graph, for the caller to fill and release. It may hold kernel, memcpy, memset,
 * empty, child and conditional nodes, and models. */

/* `else_body` may be NULL. */
RP_API rp_status rp_graph_add_if(rp_graph* graph, rp_after after, rp_condition condition,
                                 rp_graph** body, rp_graph** else_body, rp_node** node);
/* Runs the body whose number the condition has, or none. */
RP_API rp_status rp_graph_add_switch(rp_graph* graph, rp_after after, rp_condition condition,
                                     rp_graph** bodies, size_t body_count, rp_node** node);
RP_API rp_status rp_graph_add_while(rp_graph* graph, rp_after after, rp_condition condition,
                                    rp_graph** body, rp_node** node);

/* ---- Building by capture ---- */

/* A stream whose work does not run, but becomes nodes of `graph`. Release it like any other. */
RP_API rp_status rp_capture_begin(rp_graph* graph, rp_after after, rp_stream** stream);
/* A second stream of the same capture, which starts where `stream` is now. rp_stream_wait_stream
 * joins it back. */
RP_API rp_status rp_capture_fork(rp_stream* stream, rp_stream** branch);
/* One node that follows all that `stream` has captured, or NULL if that is nothing. With the next
 * call, it lets any node be added in the middle of a capture. */
RP_API rp_status rp_capture_last_node(rp_stream* stream, rp_node** node);
/* The stream's next work follows these nodes, and no others. */
RP_API rp_status rp_capture_continue(rp_stream* stream, rp_after after);
/* Joins the branches, and ends the capture. `node` may be NULL, and is as in rp_capture_last_node.
 */
RP_API rp_status rp_capture_end(rp_stream* stream, rp_node** node);

/* ---- Looking inside ---- */

typedef enum rp_node_kind {
  RP_NODE_EMPTY = 0,
  RP_NODE_KERNEL = 1,
  RP_NODE_MEMCPY = 2,
  RP_NODE_MEMSET = 3,
  RP_NODE_CALLBACK = 4,
  RP_NODE_EVENT_RECORD = 5,
  RP_NODE_EVENT_WAIT = 6,
  RP_NODE_ALLOCATION = 7,
  RP_NODE_FREE = 8,
  RP_NODE_CHILD = 9,
  RP_NODE_CONDITIONAL = 10,
  RP_NODE_OTHER = 11 /* added through CUDA itself */
} rp_node_kind;

typedef struct rp_node_info {
  rp_node* node;
  rp_node_kind kind;
} rp_node_info;

typedef struct rp_edge {
  rp_node* from;
  rp_node* to;
  int is_programmatic;
} rp_edge;

/* Each writes up to `capacity` entries, and sets `count` to how many there are. */
RP_API rp_status rp_graph_nodes(const rp_graph* graph, rp_node_info* nodes, size_t capacity,
                                size_t* count);
RP_API rp_status rp_graph_edges(const rp_graph* graph, rp_edge* edges, size_t capacity,
                                size_t* count);
/* For Graphviz, with children and bodies. Free it with rp_text_free. */
RP_API rp_status rp_graph_dot(const rp_graph* graph, char** dot);

/* ---- Running ---- */

typedef struct rp_executable rp_executable;

/* Nodes that the graph gets later are not part of it. */
RP_API rp_status rp_graph_instantiate(rp_graph* graph, rp_executable** executable);
RP_API void rp_executable_release(rp_executable* executable);
RP_API rp_status rp_executable_launch(rp_executable* executable, rp_stream* stream);

/* These change a node of the graph or of one of its bodies, for later launches of this executable
 * only. The node keeps its kind, a kernel its cluster and edges, and a child its nodes and edges.
 */
RP_API rp_status rp_executable_set_kernel(rp_executable* executable, rp_node* node,
                                          const rp_launch* launch);
RP_API rp_status rp_executable_set_memcpy(rp_executable* executable, rp_node* node, rp_array* to,
                                          const rp_array* from);
RP_API rp_status rp_executable_set_memset(rp_executable* executable, rp_node* node, rp_array* array,
                                          double value);
RP_API rp_status rp_executable_set_callback(rp_executable* executable, rp_node* node,
                                            rp_callback function, void* user, rp_callback release);
/* For a record or a wait. */
RP_API rp_status rp_executable_set_event(rp_executable* executable, rp_node* node, rp_event* event);
RP_API rp_status rp_executable_set_child(rp_executable* executable, rp_node* node,
                                         const rp_graph* child);
/* A kernel, memcpy or memset node that is not enabled does nothing. */
RP_API rp_status rp_executable_enable(rp_executable* executable, rp_node* node, int enabled);

#ifdef __cplusplus
}
#endif

#endif /* REPRISE_GRAPH_H */
