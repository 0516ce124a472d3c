# What a wheel holds besides the Python files: the module, the libraries and infer, side by side.
if(NOT REPRISE_WITH_CUDA)
  message(WARNING "There is no CUDA toolkit, so this wheel has only the CPU device")
endif()

set_target_properties(_core infer PROPERTIES INSTALL_RPATH "$ORIGIN")
# NVIDIA's wheels come before the system's libraries, so that PyTorch and Reprise share one copy.
# Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH too.
set_target_properties(reprise PROPERTIES
                      INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cudnn/lib")
target_link_options(reprise PRIVATE LINKER:--disable-new-dtags)
set_source_files_properties(toolkit/devices_report.cpp TARGET_DIRECTORY reprise_toolkit
                            PROPERTIES COMPILE_DEFINITIONS REPRISE_WHEEL)

install(TARGETS _core infer DESTINATION reprise)
install(TARGETS reprise LIBRARY DESTINATION reprise NAMELINK_SKIP)
if(TARGET reprise_ort_provider)
  set_target_properties(reprise_ort_provider PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS reprise_ort_provider DESTINATION reprise)
endif()
if(REPRISE_THIRD_PARTY_LICENSES)
  install(DIRECTORY ${REPRISE_THIRD_PARTY_LICENSES}/
          DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third-party)
endif()
