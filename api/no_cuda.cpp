// Without CUDA, the calls of graph.h, opengl.h and program.h are still there to link against. None
// reads its arguments, so each is another name for one of two functions.
#include "api/boundary.h"

extern "C" {

rp_status reprise_refuse() {
  return reprise::api::guarded([] {
    reprise::fail(reprise::Status::kNoDevice, "this build of Reprise has no CUDA support");
  });
}

void* reprise_nothing() { return nullptr; }

#define RP_REFUSED(name) RP_API rp_status name() __attribute__((alias("reprise_refuse")))
#define RP_NOTHING(name) RP_API void* name() __attribute__((alias("reprise_nothing")))

RP_REFUSED(rp_graph_create);
RP_REFUSED(rp_graph_add_empty);
RP_REFUSED(rp_graph_add_kernel);
RP_REFUSED(rp_graph_add_memcpy);
RP_REFUSED(rp_graph_add_memset);
RP_REFUSED(rp_graph_add_callback);
RP_REFUSED(rp_graph_add_event_record);
RP_REFUSED(rp_graph_add_event_wait);
RP_REFUSED(rp_graph_add_allocation);
RP_REFUSED(rp_graph_add_free);
RP_REFUSED(rp_graph_add_child);
RP_REFUSED(rp_graph_add_model);
RP_REFUSED(rp_graph_create_condition);
RP_REFUSED(rp_graph_add_if);
RP_REFUSED(rp_graph_add_switch);
RP_REFUSED(rp_graph_add_while);
RP_REFUSED(rp_capture_begin);
RP_REFUSED(rp_capture_fork);
RP_REFUSED(rp_capture_last_node);
RP_REFUSED(rp_capture_continue);
RP_REFUSED(rp_capture_end);
RP_REFUSED(rp_graph_nodes);
RP_REFUSED(rp_graph_edges);
RP_REFUSED(rp_graph_dot);
RP_REFUSED(rp_graph_instantiate);
RP_REFUSED(rp_executable_launch);
RP_REFUSED(rp_executable_set_kernel);
RP_REFUSED(rp_executable_set_memcpy);
RP_REFUSED(rp_executable_set_memset);
RP_REFUSED(rp_executable_set_callback);
RP_REFUSED(rp_executable_set_event);
RP_REFUSED(rp_executable_set_child);
RP_REFUSED(rp_executable_enable);
RP_REFUSED(rp_program_create);
RP_REFUSED(rp_program_add_header);
RP_REFUSED(rp_program_set);
RP_REFUSED(rp_program_compile);
RP_REFUSED(rp_program_kernel);
RP_REFUSED(rp_kernel_launch);
RP_REFUSED(rp_gl_register_buffer);
RP_REFUSED(rp_gl_register_texture);
RP_REFUSED(rp_gl_map);
RP_REFUSED(rp_gl_unmap);

RP_NOTHING(rp_graph_release);
RP_NOTHING(rp_graph_native);
RP_NOTHING(rp_executable_release);
RP_NOTHING(rp_program_release);
RP_NOTHING(rp_program_log);
RP_NOTHING(rp_program_pch_status);
RP_NOTHING(rp_program_was_cached);
RP_NOTHING(rp_program_cubin);
RP_NOTHING(rp_kernel_release);
RP_NOTHING(rp_gl_release);
}
