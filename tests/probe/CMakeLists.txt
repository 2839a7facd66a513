# A program on run::train alone, which the end-to-end tests, the GPU checks and a benchmark drive.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(probe ${sources})
set_target_properties(probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(probe PRIVATE run::train)
target_precompile_headers(probe REUSE_FROM run_torch_pch)
run_compile_together(probe)
