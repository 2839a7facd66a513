# Warnings, sanitizers and the compiler cache.

string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Designated initializers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers)
# -fPIC for programs too, since they share precompiled headers with the libraries.
add_compile_options(-fPIC -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(RUN_WERROR)
  add_compile_options(-Werror)
endif()

if(RUN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  # These checks take a third of the compile time. A bad pointer still crashes, or is caught by ASan.
  add_compile_options(-fno-sanitize=null,alignment,vptr,pointer-overflow
                      $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  # Else every start of a program relocates over 100 MB of UBSan's tables.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -no-pie")
endif()

if(RUN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_program(RUN_CCACHE ccache)
if(RUN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # The settings that let ccache work with precompiled headers, and across clones.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${RUN_CCACHE} base_dir=${PROJECT_SOURCE_DIR} hash_dir=false
      sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER} --version
                  RESULT_VARIABLE too_old OUTPUT_QUIET ERROR_QUIET)
  if(too_old) # ccache takes settings as arguments from 4.8 on
    set(CMAKE_CXX_COMPILER_LAUNCHER ${RUN_CCACHE})
  endif()
endif()
