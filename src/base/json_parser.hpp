#pragma once

#include <rapidjson/reader.h>

// RapidJSON parses all JSON, since `run ls` and `run report` read millions of lines, and nlohmann's parser is
// several times slower. nlohmann's library holds the values and writes them.
namespace run {

// A Handler that lacks the method for a kind of token gets Default() for it.
template <typename Handler>
using JsonHandler = rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler>;

// Hands each token to the handler, which stops the parser by returning false. Numbers come to RawNumber as
// text, because std::from_chars rounds correctly and RapidJSON does not always.
template <unsigned kFlags = 0, typename Stream, typename Handler>
bool parse_json_tokens(Stream& stream, Handler& handler) {
  constexpr unsigned kAlways = rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag;
  return !rapidjson::Reader().Parse<kFlags | kAlways>(stream, handler).IsError();
}

}  // namespace run
