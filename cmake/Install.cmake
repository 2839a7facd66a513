# `cmake --install`: the programs, and with LibTorch the package that find_package(run) reads.

install(TARGETS run DESTINATION bin)
if(NOT TARGET run::train)
  return()
endif()

install(TARGETS run-train DESTINATION bin)
install(DIRECTORY include/run DESTINATION include)

# Each comes before those that it uses.
set(archives run_train run_config run_layout run_store run_protocol run_base)
install(TARGETS ${archives} DESTINATION lib/run)
configure_file(cmake/runConfig.cmake.in runConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/runConfig.cmake cmake/LibTorch.cmake DESTINATION lib/cmake/run)
install(DIRECTORY cmake/gloo-stand-ins DESTINATION lib/cmake/run)
