#pragma once

#include "metrics/sample.hpp"

// TensorBoard's event files, as bytes: Event messages of protobuf, framed as TFRecords.
namespace run::metrics {

// What every file starts with.
std::string encode_file_header(double time);

// Has TensorBoard drop what was logged earlier from this step on.
std::string encode_restart(int64_t step, double time);

std::string encode_scalars(const Row& row);

// Takes the whole records off the start of `bytes`, and returns those that have scalars. A record that is
// still being written stays. Throws an Error if the first record is damaged.
std::vector<Row> take_scalars(std::string_view& bytes);

}  // namespace run::metrics
