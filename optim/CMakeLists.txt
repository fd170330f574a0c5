lockstep_layer(optim)
target_link_libraries(lockstep_optim PUBLIC lockstep_nn PRIVATE xxHash::xxhash)
lockstep_optimise_lightly(lockstep_optim)
