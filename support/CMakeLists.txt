opforge_layer(support deps::fmt deps::json Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(opforge_support PRIVATE deps::sodium)
