# This folder also builds by itself, against an installed opforge:
#   cmake -S examples -B out -DCMAKE_PREFIX_PATH=<prefix> && cmake --build out
cmake_minimum_required(VERSION 3.25)
project(opforge_examples LANGUAGES CXX)

if(NOT TARGET opforge::opforge)
  find_package(opforge REQUIRED)
endif()

foreach(name adam scale softplus)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE opforge::opforge)
endforeach()

# It reads a checkpoint's JSON.
find_package(nlohmann_json QUIET)
if(nlohmann_json_FOUND)
  add_executable(example_generate generate.cpp)
  target_link_libraries(example_generate PRIVATE opforge::opforge nlohmann_json::nlohmann_json)
endif()
