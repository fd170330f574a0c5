#include <lockstep/kernels/check/table.h>

#include "case_files.h"  // from cmake/list_functions.cmake

namespace lockstep::cases {

Table table_in(DType precision) {
  Table table;
  for (const auto add_rows : {LOCKSTEP_CASE_FILES}) add_rows(table, precision);
  return table;
}

}  // namespace lockstep::cases
