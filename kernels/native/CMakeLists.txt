cmake_minimum_required(VERSION 3.18)
project(sut_native LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
include(CheckCXXCompilerFlag)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Fused multiply-adds are written out, so that no template variant rounds unlike another.
set(SUT_FLAGS -O3 -ffp-contract=off -Wall -Wextra -Wno-psabi)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings.cpp instruction_sets.cpp matrix.cpp pool.cpp preview.cpp sampler.cpp stack.cpp
  stack_experts.cpp stack_halting.cpp stack_rotary.cpp vocabulary.cpp)
target_compile_options(_native PRIVATE ${SUT_FLAGS})
target_link_libraries(_native PRIVATE Threads::Threads)

# Builds ops.cpp with these options, if the compiler knows them. The choice is made at run time.
function(add_instruction_set name)
  list(JOIN ARGN " " options)
  check_cxx_compiler_flag("${options}" compiles_${name})
  if(compiles_${name})
    add_library(ops_${name} OBJECT ops.cpp)
    target_compile_options(ops_${name} PRIVATE ${SUT_FLAGS} -DSUT_OPS=${name} ${ARGN})
    set_target_properties(ops_${name} PROPERTIES
      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
    target_link_libraries(_native PRIVATE ops_${name})
    target_compile_definitions(_native PRIVATE SUT_BUILT_${name})
  endif()
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2 -DSUT_AVX2 -mavx2 -mfma -mf16c -mprfchw)
  set(AVX512 ${AVX2} -DSUT_AVX512 -mavx512f -mavx512bw -mavx512vl)
  add_instruction_set(avx2 ${AVX2})
  add_instruction_set(avx512 ${AVX512})
  add_instruction_set(avx_vnni ${AVX2} -DSUT_VNNI -mavxvnni)
  add_instruction_set(avx512_vnni ${AVX512} -DSUT_VNNI -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon -DSUT_NEON -march=armv8.2-a+dotprod)
endif()

install(TARGETS _native LIBRARY DESTINATION sut_kernels)

add_subdirectory(../training training)
