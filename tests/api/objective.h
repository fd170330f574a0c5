#pragma once

void register_objectives();
