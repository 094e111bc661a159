// A copy of x [B,C,L] that has its channels adjacent in memory: what is asked.
#pragma once

#include "common/isa.h"
#include "common/view.h"

namespace physio_ext {

template <class T>
struct ChannelsLastProblem {
  int threads;
  View<const T, 3> x;
  View<T, 3> output;
};

template <Isa, class T>
void copy_channels_last(const ChannelsLastProblem<T>& problem);

}  // namespace physio_ext
