# The libraries of `run`. All are headers or static archives, so that it needs only glibc when it runs.

# `make deps` gathers them here, for a machine that cannot install them.
list(APPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps)

set(remedy "Install it (conda-forge and Debian have it; see docs/building.md), or use `make build`, which does.")

function(run_header_library name header)
  find_path(RUN_${name}_INCLUDE ${header})
  if(NOT RUN_${name}_INCLUDE)
    message(FATAL_ERROR "Cannot find ${header}. ${remedy}")
  endif()
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE ${RUN_${name}_INCLUDE})
endfunction()

run_header_library(cli11 CLI/CLI.hpp)
run_header_library(fmt fmt/format.h)
run_header_library(json nlohmann/json.hpp)
run_header_library(mbedtls psa/crypto.h)
run_header_library(rapidjson rapidjson/reader.h)
run_header_library(toml toml++/toml.h)
run_header_library(utfcpp utf8.h)
run_header_library(xxhash xxhash.h)

find_library(RUN_mbedtls_ARCHIVE NAMES libtfpsacrypto.a libmbedcrypto.a NAMES_PER_DIR)
if(NOT RUN_mbedtls_ARCHIVE)
  message(FATAL_ERROR "Cannot find the static library of Mbed TLS. ${remedy}")
endif()
find_package(Threads REQUIRED)
target_link_libraries(deps::mbedtls INTERFACE ${RUN_mbedtls_ARCHIVE} Threads::Threads)

# Only run-train needs it.
function(run_find_zlib)
  run_header_library(zlib zlib.h)
  find_library(RUN_zlib_LIBRARY NAMES libz.a z NAMES_PER_DIR)
  if(NOT RUN_zlib_LIBRARY)
    message(FATAL_ERROR "Cannot find the library of zlib. ${remedy}")
  endif()
  target_link_libraries(deps::zlib INTERFACE ${RUN_zlib_LIBRARY})
endfunction()
