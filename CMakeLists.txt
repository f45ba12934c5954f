cmake_minimum_required(VERSION 3.18)
project(feedline LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(JPEG REQUIRED)

# Several Intel generations decode a jump slowly if it crosses a 32-byte boundary, which tight loops feel.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-Wa,-mbranches-within-32B-boundaries ALIGNS_JUMPS)

# Each folder of feedline/native with a bindings.cc becomes the module feedline.native._<folder>.
file(GLOB bindings CONFIGURE_DEPENDS feedline/native/*/bindings.cc)
foreach(binding ${bindings})
  get_filename_component(folder ${binding} DIRECTORY)
  get_filename_component(name ${folder} NAME)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  pybind11_add_module(_${name} NO_EXTRAS ${sources})
  # Fused multiply-adds would round differently from one CPU to the next.
  target_compile_options(_${name} PRIVATE -O3 -Wall -Wextra -ffp-contract=off)
  install(TARGETS _${name} DESTINATION feedline/native)
endforeach()

if(TARGET _image)
  target_link_libraries(_image PRIVATE JPEG::JPEG)
  if(ALIGNS_JUMPS)
    target_compile_options(_image PRIVATE -Wa,-mbranches-within-32B-boundaries)
  endif()
endif()
