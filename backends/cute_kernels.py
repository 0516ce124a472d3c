"""A GEMM in CuTe DSL: a multistage cp.async pipeline, then wgmma.

It takes only pointers and integers, because a manifest cannot describe the DSL's own structures."""

import cutlass
import cutlass.cute as cute
from cutlass import Float32, Int32, Int64
from cutlass.cute.nvgpu import LoadCacheMode, OperandMajorMode, cpasync, warpgroup

BLOCK_K = 64  # one 128-byte swizzle span
CHUNK = 8  # elements in one 16-byte copy
CHUNKS = BLOCK_K // CHUNK


def stretch(pointer: cute.Pointer, offset: Int64, count: int) -> cute.Tensor:
    """`count` 16-bit elements, at an offset that is a multiple of `count`."""
    start = cute.make_ptr(
        pointer.dtype, (pointer + offset).toint(), pointer.memspace, assumed_align=2 * count
    )
    return cute.make_tensor(start, cute.make_layout(count))


class Gemm:
    """A warpgroup takes each 64 rows of the tile."""

    def __init__(self, element: type, block_m: int, block_n: int, stages: int) -> None:
        self.element, self.stages = element, stages
        self.block_m, self.block_n = block_m, block_n
        self.threads = 2 * block_m
        self.shared_bytes = stages * (block_m + block_n) * BLOCK_K * 2

    @cute.jit
    def fetch(
        self,
        smem: cute.Pointer,
        height: cutlass.Constexpr,
        matrix: cute.Pointer,
        pitch: Int64,
        first_row: Int32,
        row_count: Int32,
        k: Int32,
        step: Int32,
    ) -> None:
        """Starts the copy of one K tile. Rows beyond the edge repeat the last; K is zero-padded."""
        copier = cute.make_copy_atom(
            cpasync.CopyG2SOp(LoadCacheMode.GLOBAL), self.element, num_bits_per_copy=128
        )
        thread = cute.arch.thread_idx()[0]
        chunk = thread % CHUNKS
        at_k = step * BLOCK_K + chunk * CHUNK
        for top in cutlass.range_constexpr(0, height, self.threads // CHUNKS):
            row = top + thread // CHUNKS
            swizzled = (chunk ^ (row % CHUNKS)) * CHUNK
            to = stretch(smem, (step % self.stages * height + row) * BLOCK_K + swizzled, CHUNK)
            if at_k < k:
                source_row = Int64(cutlass.min(first_row + row, row_count - 1))
                cute.copy(copier, stretch(matrix, source_row * pitch + at_k, CHUNK), to)
            else:
                to.fill(0)

    def staged(self, smem: cute.Pointer, height: int) -> cute.Tensor:
        """The pipeline's stages as wgmma reads them."""
        atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_SW128, self.element)
        layout = cute.tile_to_shape(atom, (height, BLOCK_K, self.stages), (0, 1, 2))
        return cute.make_tensor(cute.recast_ptr(smem, layout.inner), layout.outer)

    @cute.kernel
    def kernel(
        self,
        a: cute.Pointer,
        b: cute.Pointer,
        out: cute.Pointer,
        bias: cute.Pointer,
        residual: cute.Pointer,
        m: Int32,
        n: Int32,
        k: Int32,
        a_pitch: Int64,
        b_pitch: Int64,
    ) -> None:
        thread, block = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
        across = (n + self.block_n - 1) // self.block_n
        top, left = block // across * self.block_m, block % across * self.block_n
        smem_a = cute.arch.get_dyn_smem(self.element, alignment=1024)
        smem_b = smem_a + self.stages * self.block_m * BLOCK_K
        operation = warpgroup.MmaF16BF16Op(
            self.element,
            Float32,
            (64, self.block_n, 16),
            warpgroup.OperandSource.SMEM,
            OperandMajorMode.K,
            OperandMajorMode.K,
        )
        mma = cute.make_tiled_mma(operation, (self.block_m // 64, 1, 1))
        mma.set(warpgroup.Field.ACCUMULATE, True)
        group = mma.get_slice(cute.arch.make_warp_uniform(thread // 128) * 128)
        tiles_a = mma.make_fragment_A(group.partition_A(self.staged(smem_a, self.block_m)))
        tiles_b = mma.make_fragment_B(group.partition_B(self.staged(smem_b, self.block_n)))
        tile = cute.make_identity_tensor((self.block_m, self.block_n))
        cells = mma.get_slice(thread).partition_C(tile)
        total = cute.make_rmem_tensor(cells.shape, Float32)
        total.fill(0.0)

        cute.arch.griddepcontrol_wait()
        cute.arch.griddepcontrol_launch_dependents()
        for early in cutlass.range_constexpr(self.stages - 1):
            self.fetch(smem_a, self.block_m, a, a_pitch, top, m, k, Int32(early))
            self.fetch(smem_b, self.block_n, b, b_pitch, left, n, k, Int32(early))
            cute.arch.cp_async_commit_group()
        for step in range((k + BLOCK_K - 1) // BLOCK_K):
            cute.arch.cp_async_wait_group(self.stages - 2)
            cute.arch.fence_proxy("async.shared", space="cta")
            # This K tile is now whole, and every warpgroup is done with the last one's stage.
            cute.arch.sync_threads()
            warpgroup.fence()
            for part in cutlass.range_constexpr(BLOCK_K // 16):
                at = (None, None, part, step % self.stages)
                cute.gemm(mma, total, tiles_a[at], tiles_b[at], total)
            warpgroup.commit_group()
            self.fetch(smem_a, self.block_m, a, a_pitch, top, m, k, step + self.stages - 1)
            self.fetch(smem_b, self.block_n, b, b_pitch, left, n, k, step + self.stages - 1)
            cute.arch.cp_async_commit_group()
            warpgroup.wait_group(0)

        # A thread's cells come in pairs of neighbouring columns.
        for first in cutlass.range_constexpr(0, cute.size(total), 2):
            row, column = top + cells[first][0], left + cells[first][1]
            if row < m and column < n:
                cell = Int64(row) * n + column
                pair = cute.make_tensor(total.iterator + first, cute.make_layout(2)).load()
                if bias.toint() != 0:
                    pair += stretch(bias, column, 2).load().to(Float32)
                if residual.toint() != 0:
                    pair += stretch(residual, cell, 2).load().to(Float32)
                stretch(out, cell, 2).store(pair.to(self.element))

    @cute.jit
    def __call__(self, blocks: Int32, arguments: tuple[object, ...]) -> None:
        """The DSL compiles only kernels that are launched. This launch never runs.

        Its grid must not be a constant, or the DSL would fold the block index into the kernel."""
        self.kernel(*arguments).launch(
            grid=(blocks, 1, 1), block=(self.threads, 1, 1), smem=self.shared_bytes
        )
