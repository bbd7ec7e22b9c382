# What goes in the wheel. Building it needs none of PyTorch, JAX and CasADi.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/interfaces/python/*.cpp cpp/interfaces/xla/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${binding_sources} cpp/interfaces/casadi/moments.cpp)
target_link_libraries(_core PRIVATE ${CMAKE_DL_LIBS})
link_core(_core)

# The symbols that CasADi looks up. It holds none of the core, and is named like a module only so
# that Python can find it beside _core.
add_library(_core_casadi MODULE cpp/interfaces/casadi/external.cpp)
set_target_properties(_core_casadi PROPERTIES PREFIX "" SUFFIX .so)

install(TARGETS _core _core_casadi LIBRARY DESTINATION gaussprop)
