#include <algorithm>

#include "tiling.cuh"

namespace fk::cuda {
namespace {

constexpr int kSchedulers = 4;
constexpr int kMinSlots = 3;

class Planner {
 public:
  Planner(const Problem& p, const Kernel& kernel, const KernelLimits& limits)
      : p_(p), limits_(limits), max_warps_(max_warps(kernel.batches)), joint_(kernel.joint) {
    common_.panels = ceil_div(p.w.n, kPanelRows);
    common_.steps = ceil_div(p.w.k, step_columns(p.w.format));
    common_.stored_steps = padded_k(p.w.format, p.w.k) / step_columns(p.w.format);
    common_.x_rows = kernel.batches * kBatchRows;
    common_.x_blocks = ceil_div(p.m, common_.x_rows);
    for (int array = 0; array < kArrays; ++array)
      common_.step_bytes[array] = step_bytes(p.w, array);
  }

  Tiling best() const {
    const int row_warps = best_row_warps();
    int teams = std::min(kMaxTeams, max_warps_ / row_warps);
    while (teams > 1 && !fits(tiling(row_warps, teams))) --teams;
    return tiling(row_warps, ceil_div(common_.steps, ceil_div(common_.steps, teams)));
  }

  int64_t blocks(const Tiling& t) const { return int64_t{t.row_blocks} * t.x_blocks; }

  // Blocks that start early go wherever there is room, so a single wave could double up on some
  // multiprocessors and leave others idle. Asking for over half the memory keeps them apart.
  int shared_bytes(const Tiling& t) const {
    const bool one_full_wave =
        blocks(t) <= limits_.multiprocessors && 2 * blocks(t) > limits_.multiprocessors;
    return std::max(t.barrier_offset + kBarrierBytes,
                    one_full_wave ? limits_.shared_bytes * 3 / 5 : 0);
  }

  Tiling tiling(int row_warps, int teams) const {
    Tiling t = common_;
    t.row_warps = row_warps;
    t.teams = teams;
    t.row_blocks = ceil_div(t.panels, row_warps * kWarpPanels);
    lay_out_slot(&t);
    const int room = (limits_.shared_bytes - kBarrierBytes) / t.slot_bytes;
    t.slots = limits_.hopper ? std::clamp(room, kMinSlots, kSlots) : kSlots;
    const int sums = teams * t.x_rows * partial_sum_stride(row_warps) * sizeof(float);
    t.barrier_offset = std::max(t.slots * t.slot_bytes, sums);
    return t;
  }

 private:
  void lay_out_slot(Tiling* t) const {
    int end = 0;
    for (int array = 0; array < kArrays; ++array) {
      const int bytes = t->row_warps * kWarpPanels * t->teams * t->step_bytes[array];
      t->offsets[array] = round_up(end, kCopyAlignment);
      end = t->offsets[array] + bytes;
      t->stage_bytes += bytes;
    }
    const int x_bytes = t->teams * t->x_rows * x_step_bytes(p_.w.format);
    t->x_offset = round_up(end, kSwizzleAlignment);
    t->stage_bytes += x_bytes;
    t->slot_bytes = round_up(t->x_offset + x_bytes, kSwizzleAlignment);
  }

  bool fits(const Tiling& t) const { return shared_bytes(t) <= limits_.shared_bytes; }

  // The height that leaves the busiest multiprocessor the fewest bytes to read. A lone team must
  // spread evenly over the schedulers.
  int best_row_warps() const {
    int best = 1;
    int64_t least = INT64_MAX;
    for (int row_warps = 1; row_warps <= max_warps_; ++row_warps) {
      if ((joint_ || 2 * row_warps > max_warps_) && row_warps % kSchedulers) continue;
      const Tiling t = tiling(row_warps, 1);
      const int64_t load = ceil_div(blocks(t), limits_.multiprocessors) * t.stage_bytes;
      if (!fits(t) || load >= least) continue;
      best = row_warps;
      least = load;
    }
    return best;
  }

  const Problem& p_;
  const KernelLimits& limits_;
  int max_warps_;
  bool joint_;
  Tiling common_{};
};

// Joint blocks grow by four warps at a time, so they can leave multiprocessors idle. The bound is
// where the two kernels were measured to be equally fast.
bool fills_device(const Problem& p, int multiprocessors) {
  const int64_t row_blocks = ceil_div(p.w.n, kSchedulers * kWarpRows);
  return row_blocks > 0.8 * round_up(row_blocks, multiprocessors);
}

struct Plan {
  Tiling tiling;
  Launch how;  // on no stream yet
  bool hopper;
};

fk_status make_plan(const Kernel& kernel, const Problem& p, Plan* plan) {
  KernelLimits limits;
  FK_TRY(kernel_limits(reinterpret_cast<const void*>(kernel.function), &limits));
  const Planner planner(p, kernel, limits);
  const Tiling t = planner.best();
  const int warps = t.row_warps * t.teams + limits.hopper;  // one more loads
  const dim3 grid(planner.blocks(t)), block(warps * kLanes);
  const Launch how{grid, block, nullptr, planner.shared_bytes(t), limits.hopper, limits.function};
  *plan = {t, how, limits.hopper};
  return FK_OK;
}

}  // namespace

fk_status launch_better_matmul(const Kernel& plain, const Kernel& joint, const Problem& p,
                               cudaStream_t stream) {
  KernelLimits limits;
  FK_TRY(kernel_limits(reinterpret_cast<const void*>(joint.function), &limits));
  const bool better = limits.threads > kLanes && fills_device(p, limits.multiprocessors);
  return launch_matmul(better ? joint : plain, p, stream);
}

fk_status launch_matmul(const Kernel& kernel, const Problem& p, cudaStream_t stream) {
  Plan plan;
  FK_TRY(remembered_plan(reinterpret_cast<const void*>(kernel.function), p, &plan,
                         [&] { return make_plan(kernel, p, &plan); }));
  plan.how.stream = stream;
  TensorMaps maps{};
  if (plan.hopper) FK_TRY(describe_tensors(p, plan.tiling, &maps));
  return launch(kernel.function, plan.how, p, plan.tiling, maps);
}

}  // namespace fk::cuda
