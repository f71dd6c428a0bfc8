#pragma once

// A stream is one or more byte symbols, coded in whichever way suits them. Its reader must know
// their number.

#include "codec/histogram.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

// Codes each symbol by its frequency.
void write_stream(ByteView symbols, Proposal& proposal);
// Also looks for repeats, which is slow.
void write_repetitive_stream(ByteView symbols, Proposal& proposal);

// The bits per symbol that a stream would lose to Huffman codes, or the equal of that in time.
// `sample` counts those of its `total` symbols that for_each_sampled() visits.
double whole_bit_penalty(const Histogram& sample, size_t total);

// Holds the decoded symbols, or borrows them from the payload if they were stored as they are.
class DecodedStream {
 public:
  DecodedStream() = default;
  DecodedStream(WireReader& in, size_t count);

  ByteView symbols() const { return symbols_; }

 private:
  Buffer storage_;
  ByteView symbols_;
};

}  // namespace ckptfs::codec
