lockstep_test(train_test SOURCES *.cpp LIBRARIES lockstep_launch $<TARGET_NAME_IF_EXISTS:lockstep_cuda_emulated>)
