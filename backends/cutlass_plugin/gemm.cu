// A few of CUTLASS's Hopper GEMMs, behind ops/external/cutlass_interface.h.

// The kernels are launched with PDL, and without this they would not wait.
#define CUTLASS_ENABLE_GDC_FOR_SM90 1

#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/version.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <iterator>

#include "ops/external/cutlass_interface.h"

namespace reprise {

struct SmallTile {
  static constexpr const char* kName = "pingpong-64x128";
  using Tile = cute::Shape<cute::_64, cute::_128, cute::_64>;
  using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
  using MainloopSchedule = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecialized;
};

struct LargeTile {
  static constexpr const char* kName = "cooperative-128x256-pair";
  using Tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
  using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
  using MainloopSchedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
};

template <class Element, class Tiling>
class HopperGemm {
  static constexpr int kAlignment = 8;
  using Hopper = cutlass::arch::Sm90;
  using TensorCores = cutlass::arch::OpClassTensorOp;
  using ByRows = cutlass::layout::RowMajor;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Hopper, TensorCores, typename Tiling::Tile, typename Tiling::Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, Element, ByRows, kAlignment,
      Element, ByRows, kAlignment, typename Tiling::EpilogueSchedule,
      cutlass::epilogue::fusion::LinCombPerColBias<Element, float>>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<static_cast<int>(
      sizeof(typename Epilogue::SharedStorage))>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Hopper, TensorCores, Element, ByRows, kAlignment, Element, cutlass::layout::ColumnMajor,
      kAlignment, float, typename Tiling::Tile, typename Tiling::Cluster, Stages,
      typename Tiling::MainloopSchedule>::CollectiveOp;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
      cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>>;

  static typename Gemm::Arguments arguments_for(const CutlassOperands& x) {
    const auto elements = [](const void* pointer) { return static_cast<const Element*>(pointer); };
    const auto rows_of = [](int64_t pitch) {
      return cute::make_stride(pitch, cute::_1{}, int64_t{0});
    };
    typename Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        {x.m, x.n, x.k, 1},
        {elements(x.a), rows_of(x.a_pitch), elements(x.b), rows_of(x.b_pitch)},
        // With beta at zero the source is not read, but its tensor map still needs an address.
        {{},
         elements(x.residual != nullptr ? x.residual : x.out),
         rows_of(x.n),
         static_cast<Element*>(x.out),
         rows_of(x.n)}};
    arguments.epilogue.thread.alpha = 1;
    arguments.epilogue.thread.beta = x.residual != nullptr ? 1 : 0;
    arguments.epilogue.thread.bias_ptr = elements(x.bias);
    arguments.hw_info.sm_count = x.multiprocessors;
    return arguments;
  }

  static const char* complaint(cutlass::Status status) {
    return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
  }

  static const char* load(const CutlassOperands& operands) {
    const auto arguments = arguments_for(operands);
    if (const char* refusal = complaint(Gemm::can_implement(arguments))) return refusal;
    if (Gemm::get_workspace_size(arguments) != 0) return "it asks for a workspace";
    return complaint(Gemm().initialize(arguments));
  }

  static const char* launch(const CutlassOperands& operands, void* stream) {
    auto parameters = Gemm::GemmKernel::to_underlying_arguments(arguments_for(operands), nullptr);
    return complaint(Gemm::run(parameters, static_cast<cudaStream_t>(stream), nullptr,
                               /*launch_with_pdl=*/true));
  }

 public:
  static constexpr CutlassKernel kKernel{
      Tiling::kName, std::is_same_v<Element, cutlass::bfloat16_t>, load, launch};
};

}  // namespace reprise

const reprise::CutlassPlugin* reprise_cutlass_plugin() {
  using namespace reprise;
  static constexpr CutlassKernel kKernels[] = {HopperGemm<cutlass::half_t, SmallTile>::kKernel,
                                               HopperGemm<cutlass::half_t, LargeTile>::kKernel,
                                               HopperGemm<cutlass::bfloat16_t, SmallTile>::kKernel,
                                               HopperGemm<cutlass::bfloat16_t, LargeTile>::kKernel};
  static constexpr CutlassPlugin kPlugin{kCutlassInterfaceVersion, CUTLASS_VERSION, kKernels,
                                         std::size(kKernels)};
  return &kPlugin;
}
