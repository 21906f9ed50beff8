cmake_minimum_required(VERSION 3.18)
project(sut_native LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Fused multiply-adds are written out, so that no template variant rounds unlike another.
set(SUT_FLAGS -O3 -ffp-contract=off -Wall -Wextra -Wno-psabi)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings.cpp matrix.cpp pool.cpp stack.cpp vocabulary.cpp ops.cpp)
target_compile_options(_native PRIVATE ${SUT_FLAGS})
target_link_libraries(_native PRIVATE Threads::Threads)

# ops.cpp is compiled once more for AVX2; the choice is made at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(ops_avx2 OBJECT ops.cpp)
  set_target_properties(ops_avx2 PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(ops_avx2 PRIVATE ${SUT_FLAGS} -mavx2 -mfma -mf16c -fvisibility=hidden)
  target_compile_definitions(ops_avx2 PRIVATE SUT_AVX2)
  target_compile_definitions(_native PRIVATE SUT_HAS_AVX2)
  target_link_libraries(_native PRIVATE ops_avx2)
endif()

install(TARGETS _native LIBRARY DESTINATION sut_kernels)
