// A stage of the segment encoder (problem.h), forwards and backwards.
//
// A tile is one segment, so the arrays between stages are [segment, time, channel]. A block takes
// pieces of segments (plan.cuh) in turn. A piece's activations and z stay in shared memory, and the
// backward pass computes them again. Sums are in T within a piece. Beyond it they are in double,
// in a row of `parts` for each block, and the number of blocks depends only on the shapes.
#include "segment_encoder/sources.cuh"

namespace physio_ext::cuda {
namespace {

constexpr Index kMostBlocks = 1056;    // eight for each of an H100's multiprocessors
constexpr Index kMostParts = 1 << 24;  // doubles; a wide layer gets fewer blocks
// On one multiprocessor. Left to itself, ptxas spills registers to make room for more.
template <class T>
constexpr int kResident = sizeof(T) == 4 ? 4 : 2;

// Copies the weights into the orders that `convolve` reads.
template <class T>
__global__ void __launch_bounds__(kThreads) arrange_weights(const Stage<T> stage) {
  const int i = thread_index(), channels = stage.channels, outputs = stage.outputs;
  const int row = i / padded(channels), c = i % padded(channels);
  if (stage.samples && row <= stage.gain_taps) {
    stage.first_layer[i] = c >= channels           ? 0
                           : row < stage.gain_taps ? stage.gain(c, row)
                                                   : stage.shift(c);
  }
  if (!stage.weight) return;
  if (stage.backward && row < stage.taps * outputs)
    stage.by_channel[i] = c < channels ? stage.weight(row % outputs, c, row / outputs) : 0;
  const int place = i / padded(outputs), o = i % padded(outputs);
  if (place < stage.taps * channels)
    stage.by_output[i] = o < outputs ? stage.weight(o, place % channels, place / channels) : 0;
}

// Calls visit(piece, sums) for each of this block's pieces. Its sums start at zero.
template <class T, class Visit>
__device__ __forceinline__ void for_pieces(const Stage<T>& stage, Visit visit) {
  double* sums = stage.parts + Index(blockIdx.x) * stage.sums_size();
#pragma unroll 1
  for (int i = threadIdx.x; i < stage.sums_size(); i += kThreads) sums[i] = 0;
#pragma unroll 1
  for (Index i = blockIdx.x; i < stage.pieces(); i += gridDim.x)
    visit(stage.piece(i / stage.pieces_in_segment, i % stage.pieces_in_segment), sums);
}

// A block has a whole segment.
template <class T>
__global__ void __launch_bounds__(kThreads) sum_forward(const Stage<T> stage) {
  Source<T> source(stage);
#pragma unroll 1
  for (Index index = 0; index < stage.pieces_in_segment; ++index) {
    const Piece piece = stage.piece(blockIdx.x, index);
    source.fill(piece.segment, piece.first, piece.count);
    share_out(stage.channels, [&](const Share& share) {
      T sum[1] = {};
#pragma unroll 4
      for (int t = share.start; t < piece.count; t += share.step) sum[0] += source.at(t, share.job);
      share.add_up(sum, shared<T>(), [&](int c, int, T total) {
        T& whole = stage.sums(piece.segment, c);
        whole = index == 0 ? total : whole + total;
      });
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResident<T>) sum_backward(const Stage<T> stage) {
  Source<T> source(stage);
  for_pieces(stage, [&](Piece piece, double* sums) {
    source.fill(piece.segment, piece.first, piece.count);
    share_out(stage.channels, [&](const Share& share) {
      const T gradient = stage.grad_sums(piece.segment, share.job);
#pragma unroll 2
      for (int t = share.start; t < piece.count; t += share.step)
        source.pass_back(t, share.job, gradient);
    });
    source.absorb(0, piece.count, sums);
  });
}

// Writes `count` rows of z. The whole block waits here.
template <class T>
__device__ __forceinline__ void compute_z(const Stage<T>& stage, const Source<T>& source, int count,
                                          T* z) {
  const int pitch = pitch_of(stage.outputs);
  convolve(count, source.windows_from(0), stage.by_output, 1, stage.outputs,
           [&](int t, int o, T a, T b) {
             z[t * pitch + o] = a;
             z[(t + 1) * pitch + o] = b;
           });
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResident<T>)
    convolution_forward(const Stage<T> stage) {
  Source<T> source(stage);
  T* rows = shared<T>() + int(stage.layout.z);
  const int outputs = stage.outputs, pitch = pitch_of(outputs);
  for_pieces(stage, [&](Piece piece, double* sums) {
    source.fill(piece.segment, piece.first * stage.stride,
                (piece.count - 1) * stage.stride + stage.taps);
    compute_z(stage, source, piece.count, rows);
    share_out(outputs, [&](const Share& share) {
      const T* z = rows + share.job;
      T* pooled = &stage.pooled(piece.segment, piece.first / 2, share.job, 0);
      // Squares are taken around a value of the piece, so that an offset costs no precision.
      const T direction = sign(stage.direction(share.job)), origin = z[0];
      T sum = 0, squares = 0;
      int count = 0;
#pragma unroll 2
      for (int t = 2 * share.start; t < piece.count; t += 2 * share.step) {
        const bool paired = t + 1 < piece.count;
        const T a = z[t * pitch], b = paired ? z[(t + 1) * pitch] : origin;
        if (paired) pooled[t / 2 * outputs] = second_wins(direction * a, direction * b) ? b : a;
        sum += (a - origin) + (b - origin);
        squares += (a - origin) * (a - origin) + (b - origin) * (b - origin);
        count += 1 + paired;
      }
      if (!stage.moments) return;
      const double whole = double(origin) * count + sum;
      const double powers[] = {whole, origin * (whole + sum) + squares};
      share.add_up(powers, shared<T>(),
                   [&](int o, int k, double total) { sums[k * outputs + o] += total; });
    });
  });
}

// Every z moves the mean and the variance, and the winner of each pair moves `pooled`. `rows`
// starts at the piece's halo. Those of its rows that lie outside z become 0.
template <class T>
__device__ __forceinline__ void turn_z_into_gradient(const Stage<T>& stage, Piece piece, T* rows) {
  const int outputs = stage.outputs, pitch = pitch_of(outputs);
  const Index first = piece.first - stage.halo;
  const int begin = max<Index>(-first, 0);
  const int end = min<Index>(stage.positions - first, stage.halo + piece.count);
  share_out(outputs, [&](const Share& share) {
    const int o = share.job;
    const bool normalised = bool(stage.grad_moments);
    const T each = 1 / T(stage.segments * stage.positions);
    const T direction = sign(stage.direction(o)), mean = normalised ? stage.moments(0, o) : 0;
    const T constant = normalised ? each * stage.grad_moments(0, o) : 0;
    const T slope = normalised ? 2 * each * stage.grad_moments(1, o) : 0;
    const T* grad_pooled = &stage.grad_pooled(piece.segment, (first + begin) / 2, o, 0);
    const auto exists = [&](int t) { return t >= begin && t < end; };
    const auto load = [&](int pair) {
      return exists(2 * pair + 1) ? grad_pooled[(pair - begin / 2) * outputs] : 0;
    };
    const int pairs = divide_up(stage.halo + piece.count, 2);
    for_loaded(share.start, pairs, share.step, load, [&](int pair, T gradient) {
      const int t = 2 * pair;
      T &a = rows[t * pitch + o], &b = rows[(t + 1) * pitch + o];
      const bool second = direction * b > direction * a;
      a = exists(t) ? constant + slope * (a - mean) + (second ? 0 : gradient) : 0;
      b = exists(t + 1) ? constant + slope * (b - mean) + (second ? gradient : 0) : 0;
    });
  });
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResident<T>)
    convolution_backward(const Stage<T> stage) {
  Source<T> source(stage);
  const int outputs = stage.outputs, pitch = pitch_of(outputs), stride = stage.stride;
  T *rows = shared<T>() + int(stage.layout.z), *own_rows = rows + stage.halo * pitch;
  for_pieces(stage, [&](Piece piece, double* sums) {
    // The rows of the halo that exist, and those of the piece that are positions of z.
    const int before = min<Index>(piece.first, stage.halo);
    const int present = min<Index>(stage.positions - piece.first, piece.count);
    const Index left = stage.length - piece.first * stride;
    const int owned = min<Index>(left, piece.count * stride);
    const int read = min<Index>(left, (piece.count - 1) * stride + max<int>(stage.taps, stride));
    source.fill(piece.segment, (piece.first - before) * stride, before * stride + read);
    compute_z(stage, source, max<int>(before + present, 0), own_rows - before * pitch);
    turn_z_into_gradient(stage, piece, rows);

    correlate(present, source.windows_from(before * stride), own_rows, outputs, shared<T>(),
              sums + stage.source_sums());
    // Activation t × stride + phase met tap phase + m × stride in row t - m.
#pragma unroll 1
    for (int phase = 0; phase < stride; ++phase) {
      const Windows<T> earlier{own_rows, pitch, divide_up(stage.taps - phase, stride), -pitch,
                               outputs};
      const T* weights = stage.by_channel + Index{phase} * outputs * padded(stage.channels);
      convolve(piece.count, earlier, weights, stride, stage.channels, [&](int t, int c, T a, T b) {
        const int i = t * stride + phase;
        if (i < owned) source.pass_back(before * stride + i, c, a);
        if (i + stride < owned) source.pass_back(before * stride + i + stride, c, b);
      });
    }
    source.absorb(before * stride, owned, sums);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    write_results(const Stage<T> stage, const double* totals) {
  const int i = thread_index(), c = i % stage.channels;
  if (!stage.backward) {
    if (i >= stage.outputs) return;
    const double count = stage.segments * stage.positions, mean = totals[i] / count;
    stage.moments(0, i) = mean;
    stage.moments(1, i) = relu(totals[stage.outputs + i] / count - mean * mean);
  } else if (i < stage.source_sums()) {
    const int j = i / stage.channels;
    (j < stage.gain_taps ? stage.grad_gain(c, j) : stage.grad_shift(c)) = totals[i];
  } else if (i < stage.sums_size()) {
    const int row = (i - stage.source_sums()) / stage.channels;
    stage.grad_weight(row / stage.taps, c, row % stage.taps) = totals[i];
  }
}

Geometry thread_for_each(Index count) { return {divide_up<Index>(count, kThreads), kThreads}; }

}  // namespace

template <class T>
void encoder_stage(const Queue& queue, const StageProblem<T>& problem) {
  Stage<T> stage(problem);
  const Index size = stage.sums_size();
  const Index blocks = std::min({stage.pieces(), kMostBlocks, kMostParts / (size + 1) + 1});
  stage.parts = queue.scratch<double>((blocks + 1) * size);
  double* totals = stage.parts + blocks * size;

  const Index first_layer = stage.samples ? (stage.gain_taps + 1) * padded(stage.channels) : 0;
  const Index weights = Index{stage.taps} * padded(stage.channels) * padded(stage.outputs);
  stage.first_layer = queue.scratch<T>(first_layer + 2 * weights);
  stage.by_output = stage.first_layer + first_layer;
  stage.by_channel = stage.by_output + weights;
  launch(queue, arrange_weights<T>, thread_for_each(std::max(first_layer, weights)), stage);

  const Geometry by_piece{blocks, kThreads, stage.layout.bytes};
  if (stage.backward) {
    launch(queue, stage.weight ? convolution_backward<T> : sum_backward<T>, by_piece, stage);
  } else if (stage.weight) {
    launch(queue, convolution_forward<T>, by_piece, stage);
  } else {
    launch(queue, sum_forward<T>, {stage.segments, kThreads, stage.layout.bytes}, stage);
  }
  add_parts(queue, stage.parts, blocks, size, totals);
  launch(queue, write_results<T>, thread_for_each(size), stage, totals);
}

template void encoder_stage(const Queue&, const StageProblem<float>&);
template void encoder_stage(const Queue&, const StageProblem<double>&);

}  // namespace physio_ext::cuda
