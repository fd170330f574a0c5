lockstep_layer(optim *.cpp)
target_link_libraries(lockstep_optim PUBLIC lockstep_nn)
