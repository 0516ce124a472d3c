// For both the host compiler and NVRTC.
#pragma once

namespace reprise {

/// With ONNX's default activations and its order of gates.
enum class Cell {
  kLstm,          // input, output, forget, cell
  kGru,           // update, reset, hidden
  kGruResetLate,  // the same, with the reset applied after the recurrent weights
};

constexpr int gates_of(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }

}  // namespace reprise
