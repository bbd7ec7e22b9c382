# The shared library exports the C interface, and the classes and functions that the public headers
# declare at namespace scope. Those are the declarations that start in the first column. Exporting the
# whole namespace instead would triple the symbols, and expose functions that take Eigen's types.
file(GLOB public_headers CONFIGURE_DEPENDS cpp/include/gaussprop/*.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})

set(exports "")
foreach(header IN LISTS public_headers)
  file(READ ${header} text)
  string(REPLACE "[[nodiscard]] " "" text "${text}")
  string(REGEX MATCHALL "\nnamespace [a-z_:]+" scopes "${text}")
  list(TRANSFORM scopes REPLACE "\nnamespace (gaussprop)?(::)?" "gaussprop::")
  list(TRANSFORM scopes REPLACE "([a-z_])$" "\\1::")
  string(REGEX MATCHALL "\n(class|struct) [A-Za-z0-9]+ " classes "${text}")
  list(TRANSFORM classes REPLACE "\n[a-z]+ ([A-Za-z0-9]+) " "\\1")
  string(REGEX MATCHALL "\n[A-Za-z][^(;\n]* [A-Za-z0-9_]+\\(" functions "${text}")
  list(TRANSFORM functions REPLACE ".* ([A-Za-z0-9_]+)\\(" "\\1")
  foreach(scope IN LISTS scopes)
    foreach(name IN LISTS classes)
      # The second is for "typeinfo for" and "vtable for".
      string(APPEND exports "${scope}${name}::*; *for?${scope}${name};\n")
    endforeach()
    foreach(name IN LISTS functions)
      string(APPEND exports "${scope}${name}[!A-Za-z0-9_]*;\n")
    endforeach()
  endforeach()
endforeach()

set(script ${PROJECT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${script}
     CONTENT "{ global: gaussprop_*; extern \"C++\" {\n${exports}}; local: *; };\n")
target_link_options(gaussprop PRIVATE LINKER:--version-script=${script})
set_target_properties(gaussprop PROPERTIES LINK_DEPENDS ${script})
