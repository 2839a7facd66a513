#pragma once

#include "metrics/sample.hpp"

// Encodes and decodes TensorBoard's event files, which hold protobuf Event messages in TFRecord frames.
namespace run::metrics {

// Returns the record that every file starts with.
std::string encode_file_header(double time);

// Returns a record that makes TensorBoard drop all earlier values from this step on.
std::string encode_restart(int64_t step, double time);

std::string encode_scalars(const Row& row);

// Removes the complete records from the start of `bytes`, and returns those that have scalars. A record that
// is still being written stays in `bytes`. Throws an Error if the first record is damaged.
std::vector<Row> take_scalars(std::string_view& bytes);

}  // namespace run::metrics
