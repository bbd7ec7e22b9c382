# The MEX functions, in the folder mex of the build. Each is a few lines that call one shared
# library, so that all have one copy of the core and one cache of models.
set(mex_dir ${PROJECT_BINARY_DIR}/mex)
set(mex_entry ${PROJECT_SOURCE_DIR}/cpp/interfaces/mex/entry.cpp)
set(routines gpPo gp0 gp0d gp1 gp1d gp2 gp2d ssmVariationalDensity gaussprop_cache_info)

add_library(gaussprop_mex SHARED cpp/interfaces/mex/arrays.cpp cpp/interfaces/mex/routines.cpp)
link_core(gaussprop_mex)
set_target_properties(gaussprop_mex PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${mex_dir})
# `clear mex` must not unload OpenMP's runtime from under its waiting threads.
target_link_options(gaussprop_mex PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>
                    $<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>)

if(GAUSSPROP_MEX STREQUAL octave)
  find_program(MKOCTFILE mkoctfile)
  if(NOT MKOCTFILE)
    message(FATAL_ERROR "mkoctfile was not found: on Debian it is in the package octave-dev")
  endif()
  execute_process(COMMAND ${MKOCTFILE} --print OCTINCLUDEDIR OUTPUT_VARIABLE octave_headers
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  target_include_directories(gaussprop_mex SYSTEM PRIVATE ${octave_headers})
  foreach(name IN LISTS routines)
    add_custom_command(
      OUTPUT ${mex_dir}/${name}.mex
      COMMAND ${CMAKE_COMMAND} -E env LD_RUN_PATH=$ORIGIN ${MKOCTFILE} --mex -o ${name}.mex
              -DGAUSSPROP_ROUTINE=${name} ${mex_entry} -L. -lgaussprop_mex
      WORKING_DIRECTORY ${mex_dir}
      DEPENDS ${mex_entry} gaussprop_mex
      VERBATIM)
    add_custom_target(mex_${name} ALL DEPENDS ${mex_dir}/${name}.mex)
  endforeach()
elseif(GAUSSPROP_MEX STREQUAL matlab)
  find_package(Matlab REQUIRED)
  target_include_directories(gaussprop_mex SYSTEM PRIVATE ${Matlab_INCLUDE_DIRS})
  target_link_libraries(gaussprop_mex PRIVATE ${Matlab_MEX_LIBRARY} ${Matlab_MX_LIBRARY})
  foreach(name IN LISTS routines)
    matlab_add_mex(NAME ${name} SRC ${mex_entry} LINK_TO gaussprop_mex)
    target_compile_definitions(${name} PRIVATE GAUSSPROP_ROUTINE=${name})
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${mex_dir})
  endforeach()
else()
  message(FATAL_ERROR "GAUSSPROP_MEX must be octave or matlab, got ${GAUSSPROP_MEX}")
endif()
