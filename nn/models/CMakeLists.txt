# These see only the public headers, which shows that the API is enough to write them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lockstep_models STATIC ${sources})
target_link_libraries(lockstep_models PUBLIC lockstep_api PRIVATE fmt::fmt lockstep_warnings)
lockstep_optimise_lightly(lockstep_models)
