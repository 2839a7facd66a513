# One target for each folder of src/.

# Compiled once, for every module that does not use LibTorch.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
add_library(run_pch OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(run_pch PUBLIC deps::fmt deps::json)
target_precompile_headers(run_pch PRIVATE <algorithm> <chrono> <filesystem> <functional> <map> <optional>
                          <ranges> <set> <thread> <variant> <fmt/format.h> <nlohmann/json.hpp>)
# Most of `run` waits for other processes, and -O1 compiles a third faster. See run_optimise for the rest. The
# second option is part of -O2: it sets apart the code that handles exceptions, which then need not be paged in.
set(RUN_LIGHT_OPTIMISATION
    "$<$<CONFIG:Release>:-O1;$<$<CXX_COMPILER_ID:GNU>:-freorder-blocks-and-partition;-freorder-functions>>")
target_compile_options(run_pch PRIVATE "${RUN_LIGHT_OPTIMISATION}")

# Lets a target use that header.
function(run_precompile target)
  target_precompile_headers(${target} REUSE_FROM run_pch)
  target_compile_options(${target} PRIVATE "${RUN_LIGHT_OPTIMISATION}")
endfunction()

# Compiles files whose speed matters each by itself, with full optimisation.
function(run_optimise)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endfunction()

# Lets a target, and those that link it, include "NAME/file.hpp". Each module gets an include folder
# that holds only itself, so a module that reaches for one that it may not use fails to compile.
function(run_expose_headers target name scope)
  set(root ${PROJECT_BINARY_DIR}/modules/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${root}/${name} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

function(run_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;PRIVATE")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  add_library(run_${name} STATIC ${sources})
  run_expose_headers(run_${name} ${name} PUBLIC)
  list(TRANSFORM arg_USES PREPEND run_)
  target_link_libraries(run_${name} PUBLIC deps::fmt deps::json ${arg_USES} PRIVATE ${arg_PRIVATE})
  run_precompile(run_${name})
  run_compile_together(run_${name})
endfunction()

# The compiler spends most of its time on templates that all files share, so it takes a target's files as one.
# Their private names must therefore differ.
function(run_compile_together target)
  if(NOT RUN_EACH_ALONE)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

# Compiles FOLDER/FILE in, as run::templates::FILE from "templates/FILE.hpp".
function(run_embed target path)
  set(source ${PROJECT_SOURCE_DIR}/${path})
  cmake_path(GET path FILENAME file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(MAKE_C_IDENTIFIER ${file} name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/templates/${file}.hpp @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace run::templates {
constexpr std::string_view @name@ = R"template(@text@)template";
}
]])
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()

# Compiles the matching files under FOLDER in, as run::templates::NAME from "templates/NAME.hpp": pairs of a
# relative path and its text. They are sorted by path.
function(run_embed_folder target folder pattern name)
  set(root ${PROJECT_SOURCE_DIR}/${folder})
  file(GLOB_RECURSE paths CONFIGURE_DEPENDS RELATIVE ${root} ${root}/${pattern})
  set(pairs "")
  foreach(path ${paths})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${root}/${path})
    file(READ ${root}/${path} text)
    string(APPEND pairs "{\"${path}\", R\"template(${text})template\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/templates/${name}.hpp @ONLY CONTENT [[
#pragma once
#include <array>
#include <string_view>
#include <utility>
namespace run::templates {
constexpr auto @name@ = std::to_array<std::pair<std::string_view, std::string_view>>({
@pairs@});
}
]])
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
