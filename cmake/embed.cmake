# Writes OUTPUT, a C++ file that holds the text of FILES, which are relative to ROOT.
set(entries "")
foreach(name ${FILES})
  file(READ ${ROOT}/${name} contents)
  string(APPEND entries "      {\"${name}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"ops/codegen/device_files.h\"

std::span<const reprise::SourceFile> reprise::device_files() {
  static constexpr SourceFile kFiles[] = {\n${entries}  };
  return kFiles;
}\n")
