#pragma once

#include "formats/findings.h"

namespace ckptfs::formats {

// An ONNX model, whose tensors are the initializers of its main graph.
//
// Protocol buffers have no signature. The head must show the fields that a model starts with, in
// their order, and then a graph.
bool is_onnx(ByteView head);
void read_onnx(const ByteSource& file, Findings& findings);

}  // namespace ckptfs::formats
