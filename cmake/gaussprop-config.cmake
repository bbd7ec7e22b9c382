include("${CMAKE_CURRENT_LIST_DIR}/gaussprop-targets.cmake")
# A project in C alone has no C++ compiler to ask this of.
if(CMAKE_CXX_COMPILER_LOADED)
  set_target_properties(gaussprop::gaussprop PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()
