#include <algorithm>
#include <cmath>

#include <lockstep/core/base/error.h>
#include <lockstep/experiment/open_data.h>

namespace lockstep {
namespace {

/// Each list has no number, one for all channels, or one for each. Some went through float32 on their way.
bool are_same_numbers(std::vector<double> first, std::vector<double> second, double neutral) {
  const size_t count = std::max({first.size(), second.size(), size_t{1}});
  for (std::vector<double>* list : {&first, &second}) {
    if (list->size() <= 1) list->assign(count, list->empty() ? neutral : double{list->front()});
  }
  return std::ranges::equal(first, second,
                            [](double a, double b) { return std::abs(a - b) <= 1e-5 * std::abs(a); });
}

// Nothing in a file tells whether its floats run to 1 or to 255.
void check_same_storage(const ArrayFacts& files, std::optional<bool> had_uint8, const std::string& source) {
  if (!had_uint8 || files.has_uint8_images == *had_uint8) return;
  fail(Category::data,
       "only one of {} and {} holds uint8 images, which are divided by 255\n"
       "Set data.scale to what brings these values into the model's range, or store both in one type."
       " For images that are resized and normalised already, set data: {{scale: 1, mean: 0, std: 1, resize: "
       "0}}.",
       files.path, source);
}

void refuse_other_normalisation(const DataConfig& data, const ModelRecord::Normalisation& learnt,
                                const ArrayFacts& files, const std::string& source) {
  const ArrayOptions& own = data.arrays;
  const auto refuse_unless = [&](bool is_same, const char* key) {
    if (!is_same)
      data.settings.refuse(
          key, fmt::format("{} was trained with another. Leave it out to get the model's own", source));
  };
  refuse_unless(own.mean.empty() || are_same_numbers(own.mean, learnt.mean, 0), "mean");
  refuse_unless(own.std.empty() || are_same_numbers(own.std, learnt.std, 1), "std");
  // Files of another type may need another scale to give the same inputs.
  if (!own.scale || learnt.has_uint8_images != files.has_uint8_images) return;
  refuse_unless(
      are_same_numbers({*own.scale}, {learnt.scale.value_or(files.has_uint8_images ? 1.0 / 255 : 1)}, 1),
      "scale");
}

// The size and the crop belong together, so a config that gives either takes neither from the model.
void adopt_geometry(DataConfig& data, const ModelRecord::Normalisation& learnt) {
  if (data.settings.has("resize") || data.settings.has("crop")) return;
  ArrayOptions& own = data.arrays;
  std::tie(own.resize, own.crop) = std::tie(learnt.resize, learnt.crop);
  if (!own.crop.empty()) data.settings.record<Shape>("crop", own.crop);
  if (own.resize.empty()) return;
  if (!data.settings.has("resample")) own.resample = learnt.resample;
  data.settings.record<Shape>("resize", own.resize);
  data.settings.record<std::string>("resample", name_of(own.resample));
}

}  // namespace

void settle_normalisation(DataConfig& data, ModelRecord& record, bool trains, const DataNeeds& needs) {
  if (!are_arrays(needs.inputs)) return;
  ArrayOptions& own = data.arrays;
  const ModelRecord::Normalisation learnt = record.normalisation.value_or(ModelRecord::Normalisation());
  const std::string source = record.source.string();
  const bool has_own_scale = own.scale.has_value();
  if (!own.unpack) own.unpack = learnt.unpack;
  adopt_geometry(data, learnt);
  const ArrayFacts files = array_facts(data.array_source(trains ? DataSplit::train : DataSplit::eval), needs);
  if (files.is_packed && !data.settings.has("unpack") && !learnt.unpack &&
      (has_own_scale || record.normalisation)) {
    data.settings.refuse_missing(
        "unpack",
        fmt::format("{} has scale_factor or add_offset. Set it to true if {} is for the unpacked values, "
                    "and to false if it is for the stored numbers.",
                    files.path, has_own_scale ? "data.scale" : source));
  }
  if (!has_own_scale) check_same_storage(files, learnt.has_uint8_images, "the training data of " + source);
  if (!has_own_scale && trains && !data.eval.empty())
    check_same_storage(array_facts(data.array_source(DataSplit::eval), needs), files.has_uint8_images,
                       files.path);

  const bool come_normalised = learnt.has_uint8_images == true && !files.has_uint8_images &&
                               own.mean == std::vector{0.0} && own.std == std::vector{1.0};
  const bool follows_record = record.normalisation && !trains && !come_normalised;
  if (follows_record) {
    refuse_other_normalisation(data, learnt, files, source);
    own.standardize = false;
  }
  if (!has_own_scale) own.scale = learnt.scale;
  if (!own.standardize && (follows_record || (own.mean.empty() && own.std.empty())))
    std::tie(own.mean, own.std) = std::tie(learnt.mean, learnt.std);
  if (own.standardize && data.train.empty())
    data.settings.refuse("standardize",
                         "it needs data.train, since the model does not record its normalisation");
  if (own.standardize) own = with_statistics(data.array_source(DataSplit::train), needs);
  if (trains)
    record.normalisation = {own.unpack.value_or(true), own.scale,  own.mean,     own.std,
                            files.has_uint8_images,    own.resize, own.resample, own.crop};

  if (data.settings.has("standardize")) data.settings.record<bool>("standardize", false);
  if (files.is_packed || own.unpack == false) data.settings.record<bool>("unpack", own.unpack.value_or(true));
  if (own.scale) data.settings.record<double>("scale", *own.scale);
  if (!own.mean.empty()) data.settings.record<std::vector<double>>("mean", own.mean);
  if (!own.std.empty()) data.settings.record<std::vector<double>>("std", own.std);
}

}  // namespace lockstep
