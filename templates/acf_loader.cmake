# Compiles one CUDA source with the ACF that acf-gate validated. Keep it beside acf_loader.py.
#
#   include(acf_loader.cmake)
#   acf_apply(<cmake target> <source> NAME <gate's target> FOLDER <its output-dir>
#             [GPU <name>] [KNOBS] [OPTIONAL])
#
# GPU       The GPU to build for. Default: the variable ACF_GPU, or else this machine's.
# KNOBS     Also define each knob as a macro.
# OPTIONAL  Warn, and compile without the ACF, if no published variant matches.
#
# The loader runs at every build, not when CMake configures: a build directory outlives the
# published files and the gate's arms. Its flags go to a file that nvcc reads and the object depends
# on. An ACF with bound kernels has no flag: the loader, as the compiler launcher, gives nvcc its
# ptxas wrapper.

if(CMAKE_VERSION VERSION_LESS 3.18)
  message(FATAL_ERROR "acf_loader.cmake needs CMake 3.18 or later.")
endif()
cmake_policy(VERSION 3.18)

function(acf_apply target source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "KNOBS;OPTIONAL" "NAME;FOLDER;GPU" "")
  if(NOT DEFINED arg_NAME OR NOT DEFINED arg_FOLDER OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Write acf_apply(<target> <source> NAME <name> FOLDER <output-dir>), "
                        "with a GPU's name in quotes.")
  endif()
  if(NOT DEFINED arg_GPU)
    set(arg_GPU "${ACF_GPU}")
  endif()
  if(NOT CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA")
    message(FATAL_ERROR "acf_apply needs the CUDA language enabled, with nvcc as its compiler.")
  endif()
  get_filename_component(source "${source}" ABSOLUTE)
  get_filename_component(directory "${arg_FOLDER}" ABSOLUTE)
  _acf_require_source("${target}" "${source}")
  find_program(ACF_PYTHON NAMES python3 python REQUIRED DOC "Runs acf_loader.py; 3.9 or later")

  # Named from the source directory, so that a copy of the tree and its build directory agree.
  file(RELATIVE_PATH relative "${CMAKE_CURRENT_SOURCE_DIR}" "${source}")
  string(MD5 key "${relative}")
  set(flags "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/acf-${key}.flags")
  add_custom_command(OUTPUT "${flags}.always" COMMAND "${CMAKE_COMMAND}" -E true COMMENT "")
  set_source_files_properties("${flags}.always" PROPERTIES SYMBOLIC TRUE)
  add_custom_command(
    OUTPUT "${flags}"
    COMMAND "${CMAKE_COMMAND}" "-DPYTHON=${ACF_PYTHON}" "-DNAME=${arg_NAME}" "-DFOLDER=${directory}"
            "-DGPU=${arg_GPU}" "-DCOMPILER=${CMAKE_CUDA_COMPILER}" "-DKNOBS=${arg_KNOBS}"
            "-DOPTIONAL=${arg_OPTIONAL}" "-DFLAGS=${flags}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS "${flags}.always"
    COMMENT "Choosing the ACF for ${arg_NAME}"
    VERBATIM)
  set_property(SOURCE "${source}" APPEND PROPERTY COMPILE_OPTIONS "--options-file=${flags}")
  set_property(SOURCE "${source}" APPEND PROPERTY OBJECT_DEPENDS "${flags}")
  if(CMAKE_VERSION VERSION_LESS 3.19)
    _acf_set_launchers()
  else()
    cmake_language(DEFER CALL _acf_set_launchers) # to include targets that are defined later
  endif()
endfunction()

# Source properties apply to every target of the directory, so the launcher does too.
function(_acf_set_launchers)
  set(loader "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/acf_loader.py")
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type "${target}" TYPE)
    if(type STREQUAL "INTERFACE_LIBRARY")
      continue()
    endif()
    get_property(launcher TARGET "${target}" PROPERTY CUDA_COMPILER_LAUNCHER)
    if(NOT "--cmake-launcher" IN_LIST launcher)
      set_property(TARGET "${target}" PROPERTY CUDA_COMPILER_LAUNCHER
                   "${ACF_PYTHON}" -I "${loader}" --cmake-launcher -- ${launcher})
    endif()
  endforeach()
endfunction()

# CMake takes properties for any path, and ignores those of another directory or of a header.
function(_acf_require_source target source)
  get_target_property(source_directory "${target}" SOURCE_DIR)
  if(NOT source_directory STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    message(FATAL_ERROR "Call acf_apply in ${source_directory}/CMakeLists.txt, which defines ${target}.")
  endif()
  get_source_file_property(language "${source}" LANGUAGE)
  get_target_property(sources "${target}" SOURCES)
  foreach(listed IN LISTS sources)
    get_filename_component(listed "${listed}" ABSOLUTE)
    if(listed STREQUAL source AND (language STREQUAL "CUDA" OR source MATCHES "\\.cu$"))
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "${source} is not among the CUDA sources of ${target}.")
endfunction()

function(_acf_write_flags)
  set(loader "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/acf_loader.py")
  file(STRINGS "${loader}" version REGEX "^LOADER_VERSION")
  if(NOT version) # it cannot act as the compiler launcher
    message(FATAL_ERROR "${loader} is too old. Delete it, and run `acf-gate init`.")
  endif()
  file(REMOVE "${FLAGS}.json")
  set(options "--compiler=${COMPILER}" "--cmake-state=${FLAGS}.json")
  if(OPTIONAL)
    list(APPEND options --optional)
  endif()
  if(NOT GPU STREQUAL "")
    list(APPEND options "--gpu=${GPU}")
  endif()
  if(KNOBS)
    list(APPEND options --knobs)
  endif()
  execute_process(
    COMMAND "${PYTHON}" -I "${loader}" "${NAME}" "${FOLDER}" ${options}
    OUTPUT_VARIABLE flags ERROR_VARIABLE problem RESULT_VARIABLE status
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0)
    if(NOT OPTIONAL OR NOT problem MATCHES "has no ACF that fits")
      message(FATAL_ERROR "${PYTHON} acf_loader.py gave ${status}:\n ${problem}")
    endif()
    message(WARNING " ${problem}")
  endif()
  if(flags STREQUAL "")
    message(STATUS "${NAME}: no ACF from ${FOLDER}")
  else()
    message(STATUS "${NAME}: ${flags}")
  endif()
  # Written only if it differs, so an unchanged ACF rebuilds nothing.
  file(CONFIGURE OUTPUT "${FLAGS}" CONTENT "@flags@\n" @ONLY)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  _acf_write_flags()
endif()
