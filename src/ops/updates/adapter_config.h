#pragma once

#include "ops/updates/update_files.h"

namespace ckptfs::ops {

// PEFT's adapter_config.json. Modules are named as in the model that was adapted. Immutable.
class AdapterConfig {
 public:
  // Throws ENOTSUP, with the setting's name, for any method or variant that is not computed here.
  explicit AdapterConfig(const UpdateFile& file);
  ~AdapterConfig();

  bool is_lora() const { return is_lora_; }  // or else IA3
  bool uses_dora() const { return uses_dora_; }
  bool fan_in_fan_out() const { return fan_in_fan_out_; }
  bool keeps_weights_tied() const { return keeps_weights_tied_; }

  uint64_t rank_of(const std::string& module) const;
  // What the product of a module's factors is multiplied by.
  double scale_of(const std::string& module) const;
  // Whether IA3 scales the module's inputs rather than its outputs.
  bool is_feedforward(const std::string& module) const;

 private:
  struct Patterns;

  bool is_lora_ = false;
  bool uses_dora_ = false;
  bool uses_rslora_ = false;
  bool fan_in_fan_out_ = false;
  bool keeps_weights_tied_ = false;
  uint64_t rank_ = 0;
  double alpha_ = 0;
  std::unique_ptr<Patterns> patterns_;
};

}  // namespace ckptfs::ops
