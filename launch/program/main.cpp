#include <lockstep/lockstep.h>

int main(int argc, char** argv) {
  return lockstep::main(argc, argv);
}
