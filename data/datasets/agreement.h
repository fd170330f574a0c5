#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/datasets/dataset.h>

// What a model and its files must agree on, where they record it.
namespace lockstep {

void check_tokenizers(const std::string& first_path, const std::optional<std::string>& first,
                      const std::string& second_path, const std::optional<std::string>& second);

/// Refuses two data sets that record different tokenizers.
void check_same_tokenizer(const Dataset& first, const Dataset& second);

/// Whether `known` has each of the names. Here and below, letter case counts only where it tells names apart.
bool has_all_names(const std::vector<std::string>& known, const std::vector<std::string>& names);

/// `known`, in which each name that it lacks takes the place of one that `names` lacks. It must have room.
std::vector<std::string> with_new_names(std::vector<std::string> known,
                                        const std::vector<std::string>& names);

/// Whether these are only the numbers that `prepare` gives the columns of a table without a header.
bool are_column_numbers(const std::vector<std::string>& names);

/// The model's place for each column of the file at `path`, or nothing if they are taken as they come.
/// Refuses other columns than the model's.
std::vector<int64_t> match_columns(const std::vector<std::string>& names, const std::string& path,
                                   const DataNeeds::Names& model);

/// The same for its classes, of which the model may have more.
std::vector<int64_t> match_classes(const std::vector<std::string>& names, const std::string& path,
                                   const DataNeeds::Names& model);

/// For a file in which `prepare` took the labels as numbers. Refuses it if such a number is the name of
/// another of the model's classes than the one that it counts to, from `offset`.
void check_numbered_classes(const std::string& path, int64_t offset, const DataNeeds::Names& model);

}  // namespace lockstep
