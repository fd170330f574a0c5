# The tools, and what launch/ has besides its commands.
lockstep_test(tools_test SOURCES *.cpp LIBRARIES lockstep_launch $<TARGET_NAME_IF_EXISTS:lockstep_cuda_emulated>)
