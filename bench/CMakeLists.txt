# opforge is measured through its shared library, as users have it. The private layers serve the peers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(opforge_bench ${sources})
target_link_libraries(opforge_bench PRIVATE opforge opforge_ops)
