cmake_minimum_required(VERSION 3.18...4.0)
project(gaussprop LANGUAGES CXX)

option(GAUSSPROP_WERROR "Treat compiler warnings as errors" OFF)
option(GAUSSPROP_OPENMP "Use threads, where the compiler has OpenMP" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Eigen3 REQUIRED NO_MODULE PATH_SUFFIXES cmeel.prefix/share/eigen3/cmake)
find_package(Threads REQUIRED)
if(GAUSSPROP_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${GAUSSPROP_WERROR}>:-Werror>)

# What every source of the core is compiled with. Eigen's block sizes are fixed, not read from the
# CPU, so that two machines with the same instruction set round alike.
add_library(gaussprop_internal INTERFACE)
target_include_directories(gaussprop_internal INTERFACE cpp/include cpp/src)
target_link_libraries(gaussprop_internal INTERFACE Eigen3::Eigen)
target_compile_options(gaussprop_internal INTERFACE -fno-math-errno)
target_compile_definitions(
  gaussprop_internal
  INTERFACE EIGEN_DONT_PARALLELIZE EIGEN_NO_CPUID EIGEN_DEFAULT_L1_CACHE_SIZE=32768
            EIGEN_DEFAULT_L2_CACHE_SIZE=524288 EIGEN_DEFAULT_L3_CACHE_SIZE=4194304)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/src/simd/*.cpp)
list(REMOVE_ITEM core_sources ${kernel_sources})

add_library(gaussprop STATIC ${core_sources})
target_include_directories(gaussprop PUBLIC cpp/include)
target_link_libraries(gaussprop PRIVATE gaussprop_internal Threads::Threads)
if(OpenMP_CXX_FOUND)
  target_link_libraries(gaussprop PRIVATE OpenMP::OpenMP_CXX)
endif()

# One copy of the kernels. Each wider copy has an Eigen namespace of its own: the linker would
# otherwise merge their inline functions, and the baseline would run wider instructions.
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_link_libraries(kernels_${isa} PRIVATE gaussprop_internal)
  target_compile_definitions(kernels_${isa} PRIVATE GAUSSPROP_ISA=${isa})
  if(NOT isa STREQUAL baseline)
    target_compile_definitions(kernels_${isa} PRIVATE Eigen=Eigen_${isa})
  endif()
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=fast ${ARGN})
  target_sources(gaussprop PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

add_kernels(baseline)
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#ifndef __x86_64__\n#error\n#endif\nint main() {}" GAUSSPROP_X86_64)
if(GAUSSPROP_X86_64)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw)
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/interfaces/python/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE gaussprop)
  install(TARGETS _core LIBRARY DESTINATION gaussprop)
endif()
