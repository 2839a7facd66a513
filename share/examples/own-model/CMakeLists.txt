# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_RUN_IS_INSTALLED && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(spiral LANGUAGES CXX)

find_package(run REQUIRED)
add_executable(spiral spiral.cpp)
target_link_libraries(spiral PRIVATE run::train)
