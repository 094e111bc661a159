// output = softmax(scale × q kᵀ) v for each sample and head, and its gradients: what is asked.
#pragma once

#include "common/isa.h"
#include "common/queue.h"

namespace physio_ext {

template <class T>
struct AttentionProblem {
  int threads;
  double scale;
  View<const T, 4> q, k, v;  // [B,H,L,d], [B,H,S,d], [B,H,S,d]

  // Written forwards and read backwards.
  View<T, 4> output;
  // [B,H,L,2]: a query's largest product with a key, unscaled but for the sign, and its sum of
  // weights relative to that. One logarithm for both would round the weights of large logits.
  View<T, 4> softmax;

  // Backwards.
  View<const T, 4> grad;
  View<T, 4> grad_q, grad_k, grad_v;

  PHYSIO_INLINE T sign() const { return scale < 0 ? -1 : 1; }
  // A weight is 2^(sharpness × (product - largest)). Scaling the queries would round once more.
  PHYSIO_INLINE T sharpness() const { return sign() * scale * 1.44269504088896340736; }
};

template <Isa, class T>
void attention(const AttentionProblem<T>& problem);

namespace cuda {
template <class T>
void attention(const Queue& queue, const AttentionProblem<T>& problem);
}

}  // namespace physio_ext
