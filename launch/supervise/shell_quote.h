#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// `text` as one word that bash takes literally. The result has no line break.
std::string shell_quote(std::string_view text);

/// The same for a value in an #SBATCH line, whose rules are SLURM's. It cannot hold a control character.
std::string directive_quote(std::string_view text);

}  // namespace lockstep
