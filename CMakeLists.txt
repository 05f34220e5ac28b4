cmake_minimum_required(VERSION 3.18...3.31)
project(structlens_fast LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "MSVC cannot build these kernels: install a wheel, or add \"C++ Clang tools "
                      "for Windows\" in the Visual Studio Installer and set CMAKE_ARGS=-TClangCL")
endif()

# clang-cl takes GCC-style options behind a prefix.
if(MSVC)
  set(gnu "/clang:")
  # Without this, std::mutex crashes when the process has loaded an older C++ runtime.
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
endif()

# A fused multiply-add rounds once instead of twice, so instruction sets would disagree.
add_compile_options(${gnu}-ffp-contract=off ${gnu}-fno-math-errno ${gnu}-Wall ${gnu}-Wextra)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-psabi)
endif()
if(STRUCTLENS_FAST_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1 -O1
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
include_directories(cpp)

find_package(Threads REQUIRED)
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/*/*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "cpp/bindings/|cpp/simd/target.cpp")
add_library(kernels STATIC ${kernel_sources})
target_link_libraries(kernels PUBLIC Threads::Threads)

function(add_instruction_set name)
  add_library(simd_${name} OBJECT cpp/simd/target.cpp)
  list(TRANSFORM ARGN PREPEND "${gnu}")
  target_compile_options(simd_${name} PRIVATE ${ARGN})
  target_compile_definitions(simd_${name} PRIVATE SL_TARGET=${name})
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:simd_${name}>)
endfunction()

# Ask the compiler: CMAKE_SYSTEM_PROCESSOR names the host when macOS cross-compiles.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86_64)
check_cxx_symbol_exists(__aarch64__ "" targets_aarch64)

add_instruction_set(baseline)
if(targets_x86_64)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 ${avx512})
  add_instruction_set(avx512_vnni ${avx512} -mavx512vnni)
elseif(targets_aarch64)
  set(DOTPROD_OPTION -march=armv8.2-a+dotprod CACHE STRING "How the compiler names ARM's dot products")
  add_instruction_set(neon_dotprod ${DOTPROD_OPTION})
endif()

# The kernels behind a text interface, for running under an emulator without Python.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/tests/native/driver.cpp)
  add_executable(driver EXCLUDE_FROM_ALL tests/native/driver.cpp)
  target_link_libraries(driver PRIVATE kernels)
endif()
if(STRUCTLENS_FAST_NO_PYTHON)
  return()
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
if(TARGET_PYTHON_INCLUDE)
  # tools/wheels builds for a CPython that may not run here, and so describes it.
  set(PYBIND11_NOPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  add_library(_core MODULE ${binding_sources})
  set_target_properties(_core PROPERTIES PREFIX "" SUFFIX ${TARGET_PYTHON_SUFFIX})
  target_include_directories(_core SYSTEM PRIVATE ${TARGET_PYTHON_INCLUDE})
  target_link_libraries(_core PRIVATE pybind11::headers ${TARGET_PYTHON_LIBRARY})
  target_link_options(_core PRIVATE -s)
  if(TARGET_PYTHON_IS_FREE_THREADED)  # on Windows, both builds of CPython share their headers
    target_compile_definitions(_core PRIVATE Py_GIL_DISABLED=1)
  endif()
  if(APPLE)
    set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS "-shared -undefined dynamic_lookup")
  endif()
else()
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
endif()
target_link_libraries(_core PRIVATE kernels)
install(TARGETS _core LIBRARY DESTINATION structlens_fast)
