# `cmake --install`. The component `run` is all that needs no LibTorch; `train` is run-train and the package that
# find_package(run) reads.

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME run)
install(TARGETS run DESTINATION bin)
install(FILES share/man/run.1 DESTINATION share/man/man1)
install(FILES share/completions/run.bash DESTINATION share/bash-completion/completions RENAME run)
install(FILES share/completions/run.zsh DESTINATION share/zsh/site-functions RENAME _run)
install(FILES share/completions/run.fish DESTINATION share/fish/vendor_completions.d)
install(FILES share/schema/run.schema.json DESTINATION share/run)
install(DIRECTORY share/python/ DESTINATION share/run
        PATTERN __pycache__ EXCLUDE PATTERN "*.dist-info" EXCLUDE PATTERN ".*" EXCLUDE)
install(DIRECTORY configs/clusters DESTINATION share/run)
install(FILES LICENSE DESTINATION share/doc/run)
install(DIRECTORY share/licenses/ DESTINATION share/doc/run/libraries)
if(NOT TARGET run::train)
  return()
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME train)
install(TARGETS run-train DESTINATION bin)
install(DIRECTORY include/run DESTINATION include)

# Each comes before those that it uses.
set(archives run_train run_config run_layout run_checkpoint run_diagnose run_metrics run_store run_protocol run_base)
install(TARGETS ${archives} DESTINATION lib/run)
configure_file(cmake/runConfig.cmake.in runConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/runConfig.cmake cmake/LibTorch.cmake DESTINATION lib/cmake/run)
install(DIRECTORY cmake/gloo-stand-ins DESTINATION lib/cmake/run)
