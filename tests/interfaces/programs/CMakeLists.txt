cmake_minimum_required(VERSION 3.18...4.0)
project(programs LANGUAGES C CXX)
find_package(gaussprop 0.1 REQUIRED)

add_library(counters SHARED counters.c)
target_link_libraries(counters PRIVATE ${CMAKE_DL_LIBS})

add_executable(realtime realtime.c)
target_link_libraries(realtime PRIVATE counters gaussprop::gaussprop)
