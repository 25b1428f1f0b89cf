# Turns INPUT into the header OUTPUT, which holds its text as opcheck::embedded::NAME.
file(READ ${INPUT} text)
get_filename_component(name ${INPUT} NAME)
string(MAKE_C_IDENTIFIER ${name} name)
file(WRITE ${OUTPUT} "#pragma once\n#include <string_view>\nnamespace opcheck::embedded {\n"
     "inline constexpr std::string_view ${name} = R\"embedded(${text})embedded\";\n}\n")
