# The kernels of `sut train` on a CPU. Without them, it trains with torch's own operations.
# They share torch's threads, which are GCC's OpenMP on Linux.
find_package(OpenMP COMPONENTS CXX)
if(NOT (OpenMP_CXX_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
        AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64"))
  return()
endif()

function(add_training_module name)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS bindings.cpp)
  target_compile_options(${name} PRIVATE
    -O2 -ffp-contract=fast -fno-math-errno -Wall -Wextra -DSUT_MODULE_NAME=${name} ${ARGN})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  install(TARGETS ${name} LIBRARY DESTINATION sut_kernels)
endfunction()

add_training_module(_training_avx2 -mavx2 -mfma)
add_training_module(_training_avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl)
